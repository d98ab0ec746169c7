"""How a body lies in the scanner at one visit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from meaformer.lib.core.geometry import Floats

_DIAPHRAGM_MM = np.array([0, 10, -70])
_BREATH_REACH_MM = np.array([150, 120, 95])


def _random_waves(random: np.random.Generator, height_mm: float) -> Floats:
    """`[5, 7]`: each plane wave's vector, phase and displacement."""
    directions = Rotation.random(5, random).apply([1, 0, 0])
    vectors = directions * 2 * np.pi / random.uniform(220, 420, (5, 1))
    return np.hstack(
        [vectors, random.uniform(0, 2 * np.pi, (5, 1)), random.uniform(-1, 1, (5, 3)) * height_mm]
    )


@dataclass(frozen=True, eq=False)
class Pose:
    """A smooth, invertible map between the scanner's frame and the body's own."""

    origin_mm: Floats
    linear: Floats
    waves: Floats
    breath_mm: float = 0.0

    @classmethod
    def of_new_patient(cls, random: np.random.Generator) -> Self:
        build = np.diag(1 / random.uniform(0.94, 1.01, 3))
        return cls(np.array([0, 0, random.uniform(-300, -100)]), build, _random_waves(random, 1.6))

    def at_another_visit(self, random: np.random.Generator) -> Self:
        """The same body turned a little, bent, in another breath and far from the old origin."""
        turn = Rotation.from_rotvec(random.uniform(-1, 1, 3) * (1.5, 1.5, 3), degrees=True)
        shift_mm = random.choice([-1, 1], 3) * random.uniform((5, 10, 150), (25, 60, 700))
        return replace(
            self,
            origin_mm=self.origin_mm + shift_mm,
            linear=self.linear @ turn.as_matrix(),
            waves=np.vstack([self.waves, _random_waves(random, 1.8)]),
            breath_mm=random.choice([-1, 1]) * random.uniform(5, 11),
        )

    def scan_to_body(self, points_mm: ArrayLike) -> Floats:
        points = (np.asarray(points_mm, float) - self.origin_mm) @ self.linear.T
        bend = np.sin(points @ self.waves[:, :3].T + self.waves[:, 3]) @ self.waves[:, 4:]
        nearness = np.exp(-(((points - _DIAPHRAGM_MM) / _BREATH_REACH_MM) ** 2).sum(axis=-1))
        return points + bend + nearness[..., None] * self.breath_mm * np.array([0, 0.25, 1])

    def body_to_scan(self, points_mm: ArrayLike) -> Floats:
        body = np.asarray(points_mm, float)
        points = body + self.origin_mm
        for _ in range(12):  # the map is close to a shift, so each round gains about a digit
            points = points + body - self.scan_to_body(points)
        return points
