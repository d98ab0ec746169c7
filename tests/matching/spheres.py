import numpy as np

from meaformer.lib.tracking.lesion_sets import LesionSet


def spheres(*rows):
    """Lesions from rows of x, y, z and radius."""
    rows = np.reshape(rows, (-1, 4)).astype(float)
    return LesionSet(rows[:, :3], 4 / 3 * np.pi * rows[:, 3] ** 3)


def events(matches):
    return {(match.source, match.target): match.event for match in matches}
