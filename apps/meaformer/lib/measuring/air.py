"""Telling a click on the patient from one beside them."""

import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats

AIR_HU = -920
TISSUE_HU = -250


def check_on_patient(hu: NDArray, click_ij: Floats) -> None:
    """Air inside the patient, such as a lesion's cavity, has tissue on all four sides."""
    i, j = np.rint(click_ij).astype(int)
    wide, close = (hu[max(j - n, 0) : j + n + 1, max(i - n, 0) : i + n + 1] for n in (8, 1))
    enclosed = all((ray > TISSUE_HU).any() for ray in (hu[j, :i], hu[j, i:], hu[:j, i], hu[j:, i]))
    # In an image that was clipped to a window, air is the window's floor.
    blank = wide.max() == wide.min() == hu.min()
    if (close.mean() < AIR_HU or blank) and not enclosed:
        raise InputError(
            "The click is in the air around the patient. Check that it is given as column, row, "
            "slice, each counted from 0."
        )
