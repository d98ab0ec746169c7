"""Evolution graphs with lesions of exactly known size."""

import datetime

import numpy as np

from meaformer.lib.core.evolution import Description, Event, Finding, Link, Status, Visit
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Caliper, Lesion, Measurement
from meaformer.lib.core.region import Region
from tests.response.cases import START

GEOMETRY = Geometry.from_spacing((8, 64, 64), (1, 1, 2))


def finding(name, long_mm, short_mm=None, *, flags=(), state=None, slices=1, **said):
    """`long_mm` may be a Status, for a lesion that was not measured."""
    if isinstance(long_mm, Status):
        return Finding(name, long_mm, np.array([9.0, 9, 2]), None, Description(**said), state)
    region = Region.from_mask(GEOMETRY, np.ones((slices, 9, 9), bool), (1, 5, 5))
    long_axis = Caliper(np.array([[0, 9, 2], [long_mm, 9, 2.0]]), (long_mm - 2, long_mm + 3))
    short_axis = Caliper(np.array([[9, 0, 2], [9, short_mm or long_mm / 2, 2.0]]))
    lesion = Lesion(region, Measurement(long_axis, short_axis, 1, 0.87, flags), "model-7")
    return Finding(name, Status.MEASURED, region.center_mm, lesion, Description(**said), state)


def visit(index, *findings, thickness_mm=2.0, signed=False):
    date = START + datetime.timedelta(weeks=8 * index)
    return Visit(f"scan-{index}", date, thickness_mm, findings, signed, signed)


def link(index, source, target, event=Event.PERSISTENT, confidence=0.9):
    return Link(index, source, target, event, confidence)
