"""The one place that hands out a measurer, by model version."""

import threading
from pathlib import Path

from meaformer.lib.measuring.measurer import Measurer
from meaformer.lib.network.checkpoint import Checkpoint


class Measurers:
    def __init__(self, model: Path | None, device: str | None) -> None:
        self._current = Checkpoint.open(model)
        self.current_version = self._current.version
        self._device = device
        self._loaded: dict[str, Measurer] = {}
        self._lock = threading.Lock()

    def get(self, version: str | None = None) -> Measurer:
        """The measurer of that version, or the current one if that is not to be had."""
        version = version or self.current_version
        with self._lock:
            if version not in self._loaded:
                checkpoint = self._checkpoint(version)
                version = checkpoint.version
                if version not in self._loaded:
                    self._loaded[version] = Measurer(checkpoint.folder, self._device)
            return self._loaded[version]

    def _checkpoint(self, version: str) -> Checkpoint:
        if version != self.current_version and (shipped := Checkpoint.open()).version == version:
            return shipped
        return self._current
