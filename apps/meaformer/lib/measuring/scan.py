"""A scan as the network is asked about it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.geometry import Floats, Geometry
from meaformer.lib.measuring.crop import Crop, Image
from meaformer.lib.measuring.outline import CERTAIN, Outline
from meaformer.lib.measuring.queries import Query
from meaformer.lib.measuring.runtimes import Answer, Runtime
from meaformer.lib.network.presets import Preset, Step


@dataclass(frozen=True, eq=False)
class Scan:
    """Axial voxels, and the model that looks at them."""

    hu: NDArray[np.int16]
    geometry: Geometry
    preset: Preset
    runtime: Runtime

    @property
    def spacing_mm(self) -> Floats:
        return self.geometry.spacing_ijk_mm[:2]

    @property
    def size(self) -> int:
        return self.preset.architecture.input_size

    def query(
        self,
        k: int,
        crop: Crop,
        prior: Outline | None = None,
        **points_ij: Floats,
    ) -> Query:
        """`points_ij` are the point fields of `Query`, in the slice's own coordinates."""
        points = {name: crop.from_slice(ij).reshape(-1, 2) for name, ij in points_ij.items()}
        hu = crop.sample(self.hu[k], self.size)
        mask = None if prior is None else prior.on(crop).inside.astype(np.float32)
        return Query(hu, crop.side_mm, prior=mask, **points)  # type: ignore[arg-type]

    def section(self, crop: Crop, logits: Image) -> Outline:
        """The outline without what lies beyond the slice's edges, where the crop is a mirror."""
        centers_ij = crop.to_slice((np.arange(self.size)[:, None] + 0.5) / self.size)
        x, y = ((centers_ij < -0.5) | (centers_ij > np.array(self.hu.shape[:0:-1]) - 0.5)).T
        return Outline(crop, np.where(x | y[:, None], np.float32(-CERTAIN), logits))

    def outline(self, queries: Sequence[Query]) -> list[Answer]:
        return self.runtime(Step.OUTLINE, queries)
