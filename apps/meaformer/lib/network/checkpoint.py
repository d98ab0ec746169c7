"""A model folder: `model.json`, and each step's weights and ONNX graph. Reading needs no torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from meaformer.lib.core.errors import InputError
from meaformer.lib.network.presets import PRESETS, Preset, Step

FORMAT = 1
DESCRIPTION_FILE = "model.json"
SHIPPED = Path(__file__).parent / "shipped"


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    preset: Preset
    version: str
    """The preset and a hash of the weights, so that one version always gives the same answers."""
    training: dict[str, Any]

    @classmethod
    def open(cls, folder: Path | str | None = None) -> Self:
        folder = SHIPPED if folder is None else Path(folder)
        try:
            stored = json.loads((folder / DESCRIPTION_FILE).read_bytes())
            found = stored["format"]
            if found == FORMAT:
                version, training = stored["version"], stored["training"]
                if not (isinstance(version, str) and isinstance(training, dict)):
                    raise TypeError
                return cls(folder, PRESETS[stored["preset"]], version, training)
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{folder} holds no readable {DESCRIPTION_FILE}. "
                "Name a folder that `meaformer train` has finished."
            ) from error
        raise InputError(
            f"The model in {folder} has format {found}, and this MeaFormer reads {FORMAT}. "
            "Upgrade MeaFormer."
        )

    def weights_path(self, step: Step) -> Path:
        return self.folder / f"{step}.safetensors"

    def graph_path(self, step: Step) -> Path:
        return self.folder / f"{step}.onnx"

    def weights(self, step: Step) -> dict[str, NDArray[np.float32]]:
        try:
            stored = load_file(self.weights_path(step))
        except (OSError, SafetensorError) as error:
            raise InputError(
                f"{self.weights_path(step)} is missing or damaged. Copy the model again."
            ) from error
        return {name: values.astype(np.float32) for name, values in stored.items()}
