"""Register two whole scans, coarse to fine, and judge the result."""

from dataclasses import dataclass

import numpy as np
import torch

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.volume import Volume
from meaformer.lib.tracking.registration.fitting import fit_affine, fit_field
from meaformer.lib.tracking.registration.grid import Grid, gaussian_weights, separable
from meaformer.lib.tracking.registration.resampling import (
    resample,
    shared_voxel_mm,
    tissue_box_mm,
)
from meaformer.lib.tracking.registration.search import likely_shifts
from meaformer.lib.tracking.registration.texture import Texture, agreement, correlation
from meaformer.lib.tracking.registration.transform import Transform

COARSEST_MM = 9.0
FINEST_MM = (1.5, 4.0)
FINEST_VOXELS = 2_000_000
# A grid much finer than the slices adds time and no detail.
STEPS_PER_SLICE = 1.6
NODE_STEPS = 4
STIFFNESS = 0.15
FIT_STEPS = (8, 8, 5)
SHIFTS_TRIED = 4

SHORTEST_SCAN_MM = 20
LARGEST_SCAN_MM = np.array([1000, 1000, 2600])
LEVEL_MM = 20
# From no overlap to full overlap. Different levels of one body reach about 0.3, and more by chance
# where the overlap is thin.
LEAST_SIMILARITY = (0.6, 0.38)
# The chests of two patients reach about 0.5.
DOUBTFUL_BELOW = 0.6
PLAINLY_ALIKE = 0.75


class RegistrationError(InputError):
    """The two scans could not be brought into line."""


@dataclass(frozen=True, eq=False)
class Registration(Transform):
    similarity: float
    """The correlation of fine detail where the aligned scans overlap, up to 1."""
    plainly_alike: bool = False
    """They overlap widely and little disagrees, as in a test object with no detail to correlate."""

    @property
    def warning(self) -> str | None:
        if self.similarity >= DOUBTFUL_BELOW:
            return None
        return (
            f"The scans align poorly (similarity {self.similarity:.2f}): check that they are of "
            "the same patient, and check each position."
        )

    def check_one_patient(self) -> None:
        """For scans that nothing else shows to be of one patient."""
        if self.warning and not self.plainly_alike:
            raise RegistrationError(
                f"The scans align poorly (similarity {self.similarity:.2f}), as those of two "
                "patients do, and no patient id shows that they are of one. If they are, say so "
                "with --allow-different-patients."
            )


def register(baseline: Volume, followup: Volume, device: str | None = None) -> Registration:
    """Align two scans of one patient, on CUDA where there is one unless `device` says otherwise.

    Raises `RegistrationError` if they share no anatomy or cannot be aligned.
    """
    usable = ["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]
    if device and device.partition(":")[0] not in usable:
        raise InputError(f"The device {device!r} is not available here. Choose cpu.")
    on = torch.device(device or usable[0])
    boxes = [_body_box_mm(baseline, "baseline"), _body_box_mm(followup, "follow-up")]
    largest_mm3 = max(np.prod(high - low) for low, high in boxes)
    voxel_mm = shared_voxel_mm(baseline, followup)
    affordable_mm = np.cbrt(largest_mm3 / FINEST_VOXELS)
    finest_mm = np.clip(max(affordable_mm, voxel_mm.max() / STEPS_PER_SLICE), *FINEST_MM)
    grids = [Grid.covering(*box, finest_mm) for box in boxes]
    images = [
        resample(volume, grid, voxel_mm, on)
        for volume, grid in zip((baseline, followup), grids, strict=True)
    ]

    def textures(step_mm: float) -> list[Texture]:
        return [Texture.of(hu, grid, step_mm) for hu, grid in zip(images, grids, strict=True)]

    transform = _coarse_fit(*textures(COARSEST_MM))
    steps_mm = np.geomspace(COARSEST_MM, finest_mm, len(FIT_STEPS) + 1)[1:]
    for step_mm, steps in zip(steps_mm, FIT_STEPS, strict=True):
        fixed, moving = textures(step_mm)
        transform = transform.on_nodes(fixed.grid.with_step(NODE_STEPS * step_mm))
        transform = fit_field(fixed, moving, transform, steps, STIFFNESS)

    return _judged(fixed, moving, transform)


def _judged(fixed: Texture, moving: Texture, transform: Transform) -> Registration:
    """Judge by what changes along the body: skin, couch and spine match at almost any level."""
    warped = moving.at(transform.move_grid(fixed.grid))
    both = ~(fixed.values + warped).isnan()
    x, y, z = fixed.grid.axes_mm
    along_body = [np.eye(len(x)), np.eye(len(y)), gaussian_weights(z, z, LEVEL_MM)]
    weight = separable(both.float(), along_body)
    similarity = correlation(
        *(
            part - separable(part.where(both, 0), along_body) / weight
            for part in (fixed.values, warped)
        )
    )
    scanned = min(int((~part.isnan()).sum()) for part in (fixed.values, moving.values))
    overlap = int(both.sum()) / max(scanned, 1)
    needed = np.interp(overlap, (0, 1), LEAST_SIMILARITY)
    # A plain test object has little that changes along it, but nothing that disagrees either.
    plainly_alike = overlap > 0.5 and agreement(fixed.values, warped) > PLAINLY_ALIKE
    if not (similarity >= needed or plainly_alike):
        raise RegistrationError(
            f"The scans share no anatomy that could be aligned (similarity {similarity:.2f}, "
            f"where {needed:.2f} is needed). Check that both are CT of the same patient, that "
            "they overlap, and that each file's orientation is right."
        )
    return Registration(**vars(transform), similarity=similarity, plainly_alike=plainly_alike)


def _body_box_mm(volume: Volume, name: str) -> tuple[Floats, Floats]:
    box = tissue_box_mm(volume)
    if box is None:
        raise RegistrationError(f"The {name} scan holds only air, so the scans share no anatomy.")
    extent_mm = box[1] - box[0]
    if extent_mm.min() < SHORTEST_SCAN_MM:
        raise RegistrationError(
            f"The {name} scan covers only {extent_mm.min():.0f} mm, and registration needs "
            f"{SHORTEST_SCAN_MM} mm. Give the whole series."
        )
    if (extent_mm > LARGEST_SCAN_MM).any():
        size = " × ".join(f"{side:.0f}" for side in extent_mm)
        raise RegistrationError(
            f"The {name} scan measures {size} mm, more than any patient. Check its voxel spacing."
        )
    return box


def _coarse_fit(fixed: Texture, moving: Texture) -> Transform:
    """Ribs and vertebrae repeat, so several levels are fitted before one is chosen."""
    nodes = fixed.grid.with_step(NODE_STEPS * fixed.grid.step_mm)
    fits = []
    for shift_mm in likely_shifts(fixed, moving, SHIFTS_TRIED):
        start = Transform.shift(shift_mm, nodes, fixed.values.device)
        fits.append(fit_field(fixed, moving, fit_affine(fixed, moving, start, 8), 8, STIFFNESS))
    return max(
        fits, key=lambda fit: correlation(fixed.values, moving.at(fit.move_grid(fixed.grid)))
    )
