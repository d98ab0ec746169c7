"""The largest image that is read, and refusals that every format shares."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from meaformer.lib.core.errors import InputError

MAX_VOXELS = 2**31
MAX_SIDE = 20_000
MAX_SLICE_PIXELS = 4096**2
# Frames are read one at a time, and a SEG has one for each segment on each slice.
MAX_FRAME_PIXELS = 2**35
PIXEL_SIZES_MM = (0.01, 50.0)
AIR_HU = -1024


def check_size(name: object, shape_kji: Sequence[int]) -> None:
    size = " × ".join(map(str, reversed(shape_kji)))
    if min(shape_kji) < 1:
        raise InputError(f"{name} holds no voxels: its size is {size}. Export it again.")
    if (
        math.prod(shape_kji) > MAX_VOXELS
        or math.prod(shape_kji[1:]) > MAX_SLICE_PIXELS
        or max(shape_kji) > MAX_SIDE
    ):
        raise InputError(
            f"{name} claims {size} voxels, over the limit of {MAX_VOXELS:,} in all, "
            f"{MAX_SLICE_PIXELS:,} in a slice and {MAX_SIDE:,} along one axis. Crop or split it."
        )


def check_frames(name: object, count: int, shape_ji: Sequence[int]) -> None:
    check_size(name, (min(count, 1), *shape_ji))
    if count * math.prod(shape_ji) > MAX_FRAME_PIXELS:
        raise InputError(
            f"{name} claims {count:,} frames, over the limit of {MAX_FRAME_PIXELS:,} pixels in "
            "one DICOM file. Split it."
        )


def check_pixel_size(name: object, sizes_mm: Collection[float]) -> None:
    smallest, largest = PIXEL_SIZES_MM
    if not all(smallest <= size <= largest for size in sizes_mm):
        raise InputError(
            f"{name} has a pixel spacing of {' × '.join(f'{size:g}' for size in sizes_mm)} mm, "
            f"outside {smallest:g} to {largest:g} mm. Export it again with its true spacing."
        )


def allocate(
    name: object, shape_kji: Sequence[int], dtype: DTypeLike, zeroed: bool = True
) -> NDArray[Any]:
    """An array that will be filled whole is quicker unzeroed: NumPy then asks for huge pages."""
    check_size(name, shape_kji)
    return np.zeros(shape_kji, dtype) if zeroed else np.empty(shape_kji, dtype)


def store_hu(stored: NDArray[Any], slope: float, intercept: float, out: NDArray[np.int16]) -> None:
    """Rescale into `out`. Values past int16 saturate, and NaN is air."""
    low, high = -(2**15), 2**15 - 1
    if stored.dtype == np.int16 and (slope, intercept) == (1, 0):
        out[...] = stored
        return
    if stored.dtype.kind != "f" and slope == 1 and intercept % 1 == 0 and abs(intercept) <= high:
        shift = int(intercept)
        if low <= int(stored.min()) + shift and int(stored.max()) + shift <= high:
            np.add(stored, np.int16(shift), out=out, dtype=np.int16, casting="unsafe")
            return
    with np.errstate(all="ignore"):
        values = np.rint(stored * float(slope) + intercept).clip(low, high)
    values[np.isnan(values)] = AIR_HU
    out[...] = values


@contextmanager
def refusing_damage(name: object) -> Iterator[None]:
    """Turn whatever a parser or codec raises on a damaged file into a refusal that names it.

    Their own messages can quote the file, and so the patient; only the kind of error is kept.
    """
    try:
        yield
    except (InputError, PermissionError, FileNotFoundError, ImportError):
        raise
    except MemoryError:
        raise InputError(f"{name} does not fit in this computer's memory. Crop it.") from None
    except Exception as error:
        raise damaged(name, f" ({type(error).__name__})") from error


def damaged(name: object, detail: str = "") -> InputError:
    return InputError(f"{name} is truncated or damaged{detail}. Copy or export it again.")
