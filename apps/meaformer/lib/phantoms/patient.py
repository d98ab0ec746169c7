"""A generated patient: CT visits with lesions of known size, and the true links between them."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from meaformer.lib.core.evolution import Event, Link
from meaformer.lib.core.geometry import Floats, Shape
from meaformer.lib.core.region import Region
from meaformer.lib.core.volume import Volume
from meaformer.lib.phantoms.courses import EVERY_EVENT, HU_OF_ORGAN, LYMPH_NODE, Course
from meaformer.lib.phantoms.deformation import Pose
from meaformer.lib.phantoms.scanner import Scanner, scan_geometry
from meaformer.lib.phantoms.vessels import Vessel, grow_vessels

COARSE: Shape = (64, 128, 128)
"""2.8 mm pixels and 5 mm slices."""
STANDARD: Shape = (128, 256, 256)
"""1.4 mm pixels and 2.5 mm slices."""
FULL_SIZE: Shape = (300, 512, 512)
"""0.7 mm pixels and 1.07 mm slices."""

FIRST_DATE = datetime.date(2024, 1, 15)
VISIT_INTERVAL = datetime.timedelta(weeks=8)
_SCAN_CENTER_MM = np.array([0, 0, -22])


@dataclass(frozen=True, eq=False)
class TrueLesion:
    name: str
    organ: str
    region: Region
    center_mm: Floats
    click_ijk: tuple[int, int, int]
    long_axis_mm: float
    short_axis_mm: float

    @property
    def node(self) -> bool:
        return self.organ == LYMPH_NODE


@dataclass(frozen=True, eq=False)
class TrueVisit:
    volume: Volume
    date: datetime.date
    lesions: dict[str, TrueLesion]
    pose: Pose

    def label_map(self) -> np.ndarray:
        """`[k, j, i]`, with the lesions numbered from 1 in the order of `lesions`."""
        labels = np.zeros(self.volume.hu.shape, np.uint8)
        for value, lesion in enumerate(self.lesions.values(), 1):
            labels[lesion.region.box][lesion.region.voxels] = value
        return labels


@dataclass(frozen=True, eq=False)
class Patient:
    id: str
    visits: tuple[TrueVisit, ...]
    links: tuple[Link, ...]
    """Between the lesions' names."""

    def move_mm(self, points_mm: ArrayLike, source: int, target: int) -> Floats:
        """Where the tissue at these points of one visit truly lies at another."""
        body_mm = self.visits[source].pose.scan_to_body(points_mm)
        return self.visits[target].pose.body_to_scan(body_mm)


def generate_patient(
    seed: int = 0,
    visits: int = 1,
    *,
    shape_kji: Shape = STANDARD,
    courses: Sequence[Course] = EVERY_EVENT,
    tilt_degrees: float = 0,
    noise_hu: float = 11,
) -> Patient:
    """A contrast CT of the chest and liver, every eight weeks.

    The seed decides the patient's build, vessels, lesion sizes and poses. Neither the number of
    visits nor the shape changes them. Each follow-up has its own origin, coverage and breath.
    """
    random = np.random.default_rng(seed)
    baseline_pose = Pose.of_new_patient(random)
    vessels = grow_vessels(random)
    courses = [_scaled(course, random.uniform(0.93, 1.07)) for course in courses]
    vessels = _clear_of(courses, vessels)
    scans = []
    for visit in range(visits):
        random = np.random.default_rng([seed, visit + 1])
        pose = baseline_pose.at_another_visit(random) if visit else baseline_pose
        coverage_mm = random.uniform(-1, 1, 3) * (3, 10, 22) * (visit > 0)
        center_mm = pose.origin_mm + _SCAN_CENTER_MM + coverage_mm
        geometry = scan_geometry(shape_kji, center_mm, tilt_degrees)
        scanner = Scanner(geometry, pose)
        scanner.draw_vessels(vessels)
        lesions = {
            course.name: _draw(scanner, pose, _scaled(course, course.scale_at(visit)))
            for course in courses
            if course.is_present(visit)
        }
        volume = Volume(scanner.finish(random, noise_hu), geometry)
        scans.append(TrueVisit(volume, FIRST_DATE + visit * VISIT_INTERVAL, lesions, pose))
    links = [link for visit in range(1, visits) for link in _links_into(visit, courses)]
    return Patient(f"PHANTOM-{seed:04d}", tuple(scans), tuple(links))


def _scaled(course: Course, scale: float) -> Course:
    return replace(
        course, long_axis_mm=course.long_axis_mm * scale, short_axis_mm=course.short_axis_mm * scale
    )


def _clear_of(courses: Sequence[Course], vessels: list[Vessel]) -> list[Vessel]:
    """Without the vessels that touch a lesion at any size, which would blur its true edge."""
    ends_mm = np.array([vessel.ends_mm for vessel in vessels])
    along_mm = np.linspace(ends_mm[:, 0], ends_mm[:, 1], 12)
    radii_mm = np.array([vessel.radius_mm for vessel in vessels])
    clear = np.ones(len(vessels), bool)
    for course in courses:
        reach_mm = course.long_axis_mm / 2 * max(course.growth, 1) ** 2 + radii_mm
        clear &= np.linalg.norm(along_mm - course.site_mm, axis=-1).min(axis=0) > reach_mm
    return [vessels[index] for index in np.flatnonzero(clear)]


def _draw(scanner: Scanner, pose: Pose, course: Course) -> TrueLesion:
    center_mm = pose.body_to_scan(course.site_mm)
    axes_mm = course.long_axis_mm, course.short_axis_mm
    region = scanner.draw_lesion(
        center_mm, *axes_mm, course.angle_degrees, HU_OF_ORGAN[course.organ]
    )
    i, j, k = np.rint(region.geometry.mm_to_ijk(center_mm)).astype(int).tolist()
    return TrueLesion(course.name, course.organ, region, center_mm, (i, j, k), *axes_mm)


def _links_into(visit: int, courses: Sequence[Course]) -> list[Link]:
    before = [course.name for course in courses if course.is_present(visit - 1)]
    links = []
    for course in (course for course in courses if course.is_present(visit)):
        if course.name in before:
            links.append(Link(visit, course.name, course.name, Event.PERSISTENT, 1))
        elif course.parents:
            event = Event.MERGED if len(course.parents) > 1 else Event.SPLIT
            links += [Link(visit, parent, course.name, event, 1) for parent in course.parents]
        else:
            links.append(Link(visit, None, course.name, Event.NEW, 1))
    linked = {link.source for link in links}
    gone = [name for name in before if name not in linked]
    return links + [Link(visit, name, None, Event.DISAPPEARED, 1) for name in gone]
