"""Telling a click on the patient from one beside them."""

import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats

AIR_HU = -930
TISSUE_HU = -250


def check_on_patient(hu: NDArray, click_ij: Floats) -> None:
    """Air inside the patient, such as a lesion's cavity, has no clear path to the image's edge."""
    i, j = np.rint(click_ij).astype(int)
    wide, close = (hu[max(j - n, 0) : j + n + 1, max(i - n, 0) : i + n + 1] for n in (8, 1))
    air_hu, tissue_hu = AIR_HU, TISSUE_HU
    if close.mean() > air_hu:
        # In an image that was clipped to a window, air is the window's floor.
        if not wide.max() == wide.min() == hu.min():
            return
        air_hu = tissue_hu = wide.max()
    rays = hu[j, : i + 1], hu[j, i:], hu[: j + 1, i], hu[j:, i]
    if any(ray.max() <= tissue_hu and np.median(ray) <= air_hu for ray in rays):
        raise InputError(
            "The click is in the air around the patient. Check that it is given as column, row, "
            "slice, each counted from 0."
        )
