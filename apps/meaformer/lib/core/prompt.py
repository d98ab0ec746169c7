"""What a reader points at."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats, Geometry

MOST_POINTS = 200


def parse_numbers(text: str, count: int, name: str) -> Floats:
    """Numbers as people type them: `320,322,66`, `320 322 66` or `(320, 322, 66)`."""
    try:
        numbers = np.array(text.strip("()[] ").replace(",", " ").split(), float)
    except ValueError:
        numbers = np.empty(0)
    if numbers.size != count or not np.isfinite(numbers).all():
        raise InputError(f"The {name} is {text[:100]!r}. Give {count} numbers.")
    return numbers


@dataclass(frozen=True, eq=False)
class Prompt:
    """Points as `[n, 3]` voxel indices (i, j, k); n is 0 for a part that was not given."""

    click: Floats
    include: Floats
    exclude: Floats
    box: Floats
    """Two opposite corners of a box that holds the lesion."""
    line: Floats
    """The two ends of a diameter."""

    @classmethod
    def checked(cls, geometry: Geometry, **given: ArrayLike | None) -> Self:
        names = [field.name for field in fields(cls)]
        prompt = cls(*(_points(geometry, name, given.get(name)) for name in names))
        if len(prompt.click) > 1:
            raise InputError("Give one click for each lesion; further points go in `include`.")
        for name in ("box", "line"):
            ends = getattr(prompt, name)
            if len(ends) and (len(ends) != 2 or (ends[0] == ends[1]).all()):
                raise InputError(f"A {name} is two different points, each (i, j, k).")
        if not (len(prompt.click) or len(prompt.box) or len(prompt.line)):
            raise InputError("Point at the lesion with a click, a box or a line.")
        inside = {tuple(point) for point in np.rint([*prompt.click, *prompt.include]).tolist()}
        if inside.intersection(map(tuple, np.rint(prompt.exclude).tolist())):
            raise InputError("One point is both included and excluded. Remove one of the two.")
        return prompt

    def on_slice(self, k: int) -> Self:
        """Without the corrections that lie on other slices."""
        include, exclude = (p[np.rint(p[:, 2]) == k] for p in (self.include, self.exclude))
        return replace(self, include=include, exclude=exclude)

    def moved(self, move: Callable[[Floats], Floats]) -> Self:
        return type(self)(**{name: move(points) for name, points in vars(self).items()})


def _points(geometry: Geometry, name: str, value: ArrayLike | None) -> Floats:
    try:
        points = np.array([] if value is None else value, float, ndmin=2)
    except (TypeError, ValueError, OverflowError):
        points = np.empty((1, 1))
    if not points.size:
        return np.empty((0, 3))
    if points.shape[1:] != (3,):
        raise InputError(f"Give each point of `{name}` as three numbers: column, row and slice.")
    if len(points) > MOST_POINTS:
        raise InputError(f"`{name}` has {len(points)} points; the limit is {MOST_POINTS}.")
    for point in points[~geometry.contains_ijk(points)]:
        columns, rows, slices = (size - 1 for size in geometry.size_ijk)
        raise InputError(
            f"The {name} point {','.join(f'{n:g}' for n in point)} is outside the image. "
            f"Give column 0–{columns}, row 0–{rows} and slice 0–{slices}."
        )
    return points
