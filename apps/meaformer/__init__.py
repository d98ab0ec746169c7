"""One-click lesion measurement, tracking and RECIST response on CT."""

import os
from importlib import import_module
from typing import Any

# ONNX Runtime reports to its maker unless this is set before anything, MONAI included, loads it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Each name loads on first use, so that a command pays only for the libraries it needs.
_MODULE_OF = {
    "Geometry": "core.geometry",
    "InputError": "core.errors",
    "Lesion": "core.lesion",
    "MeaFormerError": "core.errors",
    "Measurer": "measuring.measurer",
    "Volume": "core.volume",
    "read_image": "io.images",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'meaformer' has no attribute {name!r}")
    return getattr(import_module(f"meaformer.lib.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
