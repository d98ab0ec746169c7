"""The first step: try every shift, since origins say nothing about where the patient lay."""

import numpy as np
import torch

from meaformer.lib.core.geometry import Floats
from meaformer.lib.tracking.registration.texture import Texture

# Over a smaller share of the smaller scan, anything matches something.
LEAST_OVERLAP = 0.1
PEAKS_APART_MM = 15


def likely_shifts(fixed: Texture, moving: Texture, count: int) -> list[Floats]:
    """The best shifts at distinct levels along the body axis, by masked cross-correlation.

    Both textures have the same step.
    """
    fixed_shape = np.array(fixed.values.shape)
    shape = (-((fixed_shape + moving.values.shape) // -8) * 8).tolist()

    def spectra(texture: Texture) -> torch.Tensor:
        values = texture.values.nan_to_num()
        parts = torch.stack([values, values**2, (~texture.values.isnan()).float()])
        return torch.fft.rfftn(parts, shape, dim=(1, 2, 3))

    pairs = spectra(fixed).conj()[[0, 1, 2]] * spectra(moving)[[0, 2, 1]]
    product, fixed_energy, moving_energy = torch.fft.irfftn(pairs, shape, dim=(1, 2, 3))
    shared = (fixed_energy * moving_energy).clamp(min=1e-6).sqrt()
    overlap = shared / shared.max()
    scores = torch.where(overlap > LEAST_OVERLAP, product / shared * overlap**0.25, -1)

    best, where = (part.cpu().numpy() for part in scores.flatten(1).max(dim=1))
    lags_zyx = np.column_stack([np.arange(shape[0]), *np.unravel_index(where, shape[1:])])
    lags_zyx = (lags_zyx + fixed_shape) % shape - fixed_shape
    origins_apart_mm = moving.grid.origin_mm - fixed.grid.origin_mm
    shifts: list[Floats] = []
    for level in np.argsort(-best):
        shift = origins_apart_mm + lags_zyx[level, ::-1] * fixed.grid.step_mm
        if shifts and (len(shifts) == count or best[level] < 0.6 * best.max()):
            break
        if all(abs(shift[2] - other[2]) >= PEAKS_APART_MM for other in shifts):
            shifts.append(shift)
    return shifts
