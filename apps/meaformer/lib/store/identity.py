"""A lesion keeps its label value and its tracking UID from save to save and study to study."""

import dataclasses
import uuid
from collections import defaultdict
from collections.abc import Mapping

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Event
from meaformer.lib.store.reads import MAX_LABEL_VALUE, Provenance, Read


def identify(
    read: Read, earlier: Mapping[str, Provenance], previous: Mapping[str, Provenance]
) -> Read:
    """Fill in the label values and tracking UIDs that `read` leaves open.

    `earlier` holds the lesions of the prior studies, and `previous` those of this image's last
    version. What comes of a merge or a split under a new id has a UID of its own, and the lowest
    of its parents' label values.
    """
    parents = defaultdict(list)
    known = {**previous, **earlier}
    for link in read.links:
        if link.source and link.target and link.source in earlier:
            parents[link.target].append(earlier[link.source].label_value)
            if link.event == Event.PERSISTENT:
                known[link.target] = earlier[link.source]

    values, earlier_values = {}, {lesion.label_value for lesion in earlier.values()}
    for name, given in read.provenance.items():
        inherited = [known[name].label_value] if name in known else parents[name]
        if name not in earlier and not parents[name] and set(inherited) & earlier_values:
            inherited = []  # An earlier study has since given its value to another lesion.
        values[name] = given.label_value or min(inherited, default=0)
    taken = {*values.values(), *earlier_values}
    free = (value for value in range(1, MAX_LABEL_VALUE + 1) if value not in taken)

    provenance = {}
    for name, given in read.provenance.items():
        value = values[name] or next(free, 0)
        if not 0 < value <= MAX_LABEL_VALUE:
            raise InputError(
                f"A patient can have {MAX_LABEL_VALUE} lesions, with label values from 1 to "
                f"{MAX_LABEL_VALUE}. Remove some, or renumber them."
            )
        uid = known[name].tracking_uid if name in known else f"2.25.{uuid.uuid4().int}"
        provenance[name] = dataclasses.replace(
            given, label_value=value, tracking_uid=given.tracking_uid or uid
        )
    return dataclasses.replace(read, provenance=provenance)
