"""One-click lesion measurement, tracking and RECIST response on CT."""

import os
from importlib import import_module
from typing import Any

# ONNX Runtime reports to its maker unless this is set before anything, MONAI included, loads it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Registration is thousands of small steps. If torch's threads spin between them, one busy core
# makes it ten times slower. This too counts only if set before torch loads.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# Each name loads on first use, so that a command pays only for the libraries it needs.
_MODULE_OF = {
    "Cues": "tracking.lesion_sets",
    "Description": "core.evolution",
    "EvolutionGraph": "core.evolution",
    "Geometry": "core.geometry",
    "InputError": "core.errors",
    "Kind": "core.evolution",
    "Lesion": "core.lesion",
    "LesionSet": "tracking.lesion_sets",
    "MeaFormerError": "core.errors",
    "Measurer": "measuring.measurer",
    "Study": "tracking.studies",
    "Volume": "core.volume",
    "assess_graph": "response",
    "generate_patient": "phantoms.patient",
    "match": "tracking.matching",
    "read_image": "io.images",
    "register": "tracking.registration",
    "track": "tracking.tracker",
    "track_to_folder": "report.folder",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'meaformer' has no attribute {name!r}")
    return getattr(import_module(f"meaformer.lib.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
