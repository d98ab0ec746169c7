"""What each generated lesion does from visit to visit."""

from dataclasses import dataclass

LYMPH_NODE = "lymph node"
HU_OF_ORGAN = {"lung": 40, "liver": 48, LYMPH_NODE: 62}


@dataclass(frozen=True)
class Course:
    """An ellipsoid whose long and short axes lie in the slice plane."""

    name: str
    organ: str
    site_mm: tuple[float, float, float]
    """In the body's own frame."""
    long_axis_mm: float
    short_axis_mm: float
    """Both at its first visit, before the patient's own scale."""
    angle_degrees: float = 0
    growth: float = 1
    """The ratio of its diameters over its first interval. Each later change is half the last."""
    first_visit: int = 0
    last_visit: int | None = None
    parents: tuple[str, ...] = ()

    def is_present(self, visit: int) -> bool:
        return self.first_visit <= visit and (self.last_visit is None or visit <= self.last_visit)

    def scale_at(self, visit: int) -> float:
        return self.growth ** (2 - 2.0 ** (1 + self.first_visit - visit))


EVERY_EVENT = (
    Course("lung-grows", "lung", (-80, 22, 34), 20, 16, 30, growth=1.22),
    Course("liver-shrinks", "liver", (-82, 20, -122), 36, 29, 110, growth=0.7),
    Course("node", LYMPH_NODE, (-17, -14, 88), 23, 18, 125, growth=0.78),
    Course("lung-goes", "lung", (-74, -34, 4), 12, 11, last_visit=0),
    Course("liver-merges-a", "liver", (-66, -36, -100), 17, 15, last_visit=0),
    Course("liver-merges-b", "liver", (-43, -42, -100), 14, 12, last_visit=0),
    Course("lung-splits", "lung", (80, 32, 22), 32, 17, 135, last_visit=0),
    Course(
        "liver-merged",
        "liver",
        (-55, -39, -100),
        41,
        24,
        165,
        growth=1.05,
        first_visit=1,
        parents=("liver-merges-a", "liver-merges-b"),
    ),
    Course("lung-split-a", "lung", (73, 39, 22), 13, 12, first_visit=1, parents=("lung-splits",)),
    Course("lung-split-b", "lung", (88, 24, 22), 12, 11, first_visit=1, parents=("lung-splits",)),
    Course("lung-new", "lung", (68, -18, 66), 13, 11, 60, growth=1.25, first_visit=1),
)
"""Seven lesions at baseline. Every kind of event happens between the first two visits."""
