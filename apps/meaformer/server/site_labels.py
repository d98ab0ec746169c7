"""What a site's readers accepted or drew, as cases to learn from."""

import re
import time
import zlib
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from meaformer.lib.core.clicks import click_in
from meaformer.lib.core.errors import InputError
from meaformer.lib.core.geometry import Floats
from meaformer.lib.core.lesion import Measurement
from meaformer.lib.core.pieces import separate_lesions
from meaformer.lib.core.region import Region
from meaformer.lib.core.volume import Volume
from meaformer.lib.io.labels import names_lesion
from meaformer.lib.io.lesion_table import BadCase, Case
from meaformer.lib.response.lineage import is_node
from meaformer.lib.store.reads import Origin
from meaformer.server.imports import OTHER_TOOL
from meaformer.server.regridding import CHANGED
from meaformer.trainers.plans import LabelledImage, SiteCase

if TYPE_CHECKING:
    from meaformer.server.site import Site

JUDGING = (Origin.EDITED, Origin.DRAWN)
MARKS_NOTES = "retraining:marks:"
LARGEST_LESION_MM, MOST_PARTS = 250, 100
ARCHIVE_LISTING_S = 600
_ORGAN = re.compile(
    r"(?i)(?<![a-z])(liver|lungs?|kidneys?|spleen|pancreas|heart|aorta|veins?|vessels?|body|skin"
    r"|bones?|ribs?|vertebrae?|cord|o?esophagus|trachea|stomach|bowel|colon|bladder|brain)(?![a-z])"
)


class SiteLabels:
    def __init__(self, site: "Site") -> None:
        self._site, self._store = site, site.store
        self._listing: list[tuple[str, str]] = []
        self._listed_until = -np.inf

    def images(self) -> list[LabelledImage]:
        images, read, saved = [], self._store.notes(MARKS_NOTES), self._store.labelled()
        for image, patient in self._marked_images():
            if image not in saved:
                # Only reading them tells whether a reader or a program made the marks.
                judges = read.get(image, {}).get("judges", True)
                images.append(LabelledImage(image, patient, 1, judges, ""))
        for image, group in groupby(self._store.labels(), lambda label: label.image):
            own = list(group)
            judges = any(label.origin in JUDGING for label in own)
            images.append(LabelledImage(image, own[0].patient, len(own), judges, own[0].saved_at))
        return images

    def cases(self, image: LabelledImage) -> Iterator[SiteCase | BadCase]:
        try:
            volume = self._site.volume(image.image)
            yield from (self._saved if image.saved_at else self._marked)(image, volume)
        except (InputError, PermissionError) as error:
            yield BadCase(image.image, 0, str(error))
        except (zlib.error, ValueError, KeyError):
            yield BadCase(image.image, 0, "Its saved labels are damaged. Save them again.")

    def _marked_images(self) -> list[tuple[str, str]]:
        """Each with its patient. Those with outlines come last, as the newest do."""
        if time.monotonic() > self._listed_until:
            library = self._site.library
            marked, outlined = library.marked(calipers=True), library.marked()
            listed = [info for image, info in library.images().items() if image in marked]
            # A plain file's patient is in its notes, which only `image` reads.
            infos = [library.image(info.id) if info.file else info for info in listed]
            infos.sort(key=lambda info: (info.id in outlined, info.id))
            self._listing = [(info.id, info.patient or f"image {info.id}") for info in infos]
            self._listed_until = time.monotonic() + ARCHIVE_LISTING_S
        return self._listing

    def _saved(self, image: LabelledImage, volume: Volume) -> Iterator[SiteCase | BadCase]:
        if not (saved := self._site.latest(image.image)):
            return
        if saved.read.reader == OTHER_TOOL:
            # No reader here has seen these, and only the marks tell who made them.
            yield from self._marked(image, volume)
            return
        for finding in saved.read.visit.findings:
            name, said = f"{image.image} {finding.id}", finding.description
            provenance = saved.read.provenance[finding.id]
            if finding.note == CHANGED:
                yield BadCase(name, 0, CHANGED)
            elif finding.lesion and provenance.origin is not Origin.PROPOSED:
                # Under calipers that the reader dragged, the mask is one that they disagreed with.
                dragged = provenance.extra.get("own_calipers")
                truth = finding.lesion.measurement if dragged else finding.lesion.region
                node = is_node(said.node, said.organ)
                yield from _cases(name, image, volume, truth, provenance.origin, node)

    def _marked(self, image: LabelledImage, volume: Volume) -> Iterator[SiteCase | BadCase]:
        marks = self._site.library.marks(image.image)
        found: list[SiteCase | BadCase] = []
        found += [BadCase(f"{image.image} file {n}", 0, x) for n, x in enumerate(marks.skipped, 1)]
        regions: list[Region] = []
        for outline in marks.outlines:
            name = f"{image.image} {outline.name or outline.label_value}"
            if outline.origin is Origin.PROPOSED:
                found.append(BadCase(name, 0, "A program made it, and no reader has confirmed it."))
            elif outline.is_lesion and (
                names_lesion(outline.name) or not _ORGAN.search(outline.name)
            ):
                regions.append(outline.region)
                found += _cases(name, image, volume, outline.region, outline.origin)
        for axes in marks.axes:
            middle = volume.geometry.mm_to_ijk(axes.measurement.long_axis.ends_mm.mean(axis=0))
            is_outlined = any(region.contains_ijk(middle) for region in regions)
            if axes.origin is not Origin.PROPOSED and not is_outlined:
                name = f"{image.image} {axes.name}"
                found += _cases(name, image, volume, axes.measurement, axes.origin)
        judges = any(isinstance(one, SiteCase) and one.judges for one in found)
        self._store.update_note(MARKS_NOTES + image.image, {"judges": judges})
        yield from found


def _cases(
    name: str,
    image: LabelledImage,
    volume: Volume,
    truth: Region | Measurement,
    origin: Origin,
    node: bool = False,
) -> Iterator[SiteCase | BadCase]:
    geometry = volume.geometry

    def case(click_ijk: Floats, **given: Any) -> SiteCase:
        made = Case(name, image.patient, volume, click_ijk, node, **given)
        return SiteCase(made, origin in JUDGING)

    if isinstance(truth, Measurement):
        ends = geometry.mm_to_ijk([truth.long_axis.ends_mm, truth.short_axis.ends_mm])
        if np.ptp(ends[..., 2]) > 0.5:
            yield BadCase(name, 0, "Its calipers do not lie on one of the image's own slices.")
        else:
            yield case(np.rint(ends.mean(axis=(0, 1))), recist_ij=ends[..., :2])
        return
    regions = separate_lesions(truth)
    if not 0 < len(regions) <= MOST_PARTS:
        yield BadCase(name, 0, f"It is too small to measure, or has over {MOST_PARTS} parts.")
        return
    for region in regions:
        if (region.voxels.shape * geometry.spacing_ijk_mm[::-1]).max() > LARGEST_LESION_MM:
            yield BadCase(name, 0, f"It spans over {LARGEST_LESION_MM} mm, so it is no lesion.")
        else:
            yield case(click_in(region), masks=(region,))
