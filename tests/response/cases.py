"""Short ways to write a patient's history."""

import datetime

from hypothesis import strategies as st

from meaformer.lib.core.evolution import Kind
from meaformer.lib.response import assess
from meaformer.lib.response.history import Read, State, Timepoint, When

START = datetime.date(2024, 1, 1)
UNLISTED = "-"


def history(days=None, **lesions):
    """Each lesion's size or state at each visit, six weeks apart unless `days` are given.

    A name starts with T for a target, LN for a target node, NT for a non-target, NEW for a new
    lesion; NTLN and NEWLN are nodes. A value is a size, a state, None (listed, not assessed),
    UNLISTED, or a tuple of a value and the lesion's parents.
    """
    visits = len(next(iter(lesions.values())))
    timepoints = []
    for visit, day in enumerate(days or range(0, 42 * visits, 42)):
        listed = {name: row[visit] for name, row in lesions.items() if row[visit] != UNLISTED}
        when = When.on(START + datetime.timedelta(day))
        timepoints.append(Timepoint(when, tuple(_read(*item) for item in listed.items())))
    return timepoints


def _read(name, value):
    value, *parents = value if isinstance(value, tuple) else (value,)
    kind = {"NT": Kind.NON_TARGET, "NE": Kind.NEW}.get(name[:2], Kind.TARGET)
    size_mm, state = (None, State(value)) if isinstance(value, str) else (value, None)
    return Read(name, kind, size_mm, state, name, "LN" in name, tuple(parents))


def codes(criteria="recist", days=None, **lesions):
    return " ".join(r.overall for r in assess(history(days, **lesions), criteria)[1:])


@st.composite
def histories(draw):
    """Any valid history, with sizes that often fall on a threshold."""
    sizes = st.sampled_from([0, 0, 3, 5, 7, 9.9, 10, 12, 14, 15, 20, 24, 25, 28.1, 40])
    states = st.sampled_from(["present", "present", "absent", "progression", "equivocal", None])
    names = ["T1", "T2", "LN1", "LN2", "NT1", "NT2"]
    followed = draw(st.lists(st.sampled_from(names), min_size=1, max_size=4, unique=True))
    visits = [
        {n: "present" if n[:2] == "NT" else draw(st.sampled_from([15, 20, 40])) for n in followed}
    ]
    for visit in range(1, draw(st.integers(2, 6))):
        parents = {}
        targets = [name for name in followed if name[0] == "T"]
        event = draw(st.sampled_from(["", "", "", "new", "split", "merge"]))
        if event == "new":
            followed.append(f"NEW{visit}")
        elif event == "split" and targets:
            first = draw(st.sampled_from([targets[-1], f"T{visit}a"]))
            parents = {first: targets[-1:], f"T{visit}b": targets[-1:]}
        elif event == "merge" and targets[1:]:
            parents = {draw(st.sampled_from([targets[0], f"T{visit}m"])): targets[:2]}
        replaced = {name for group in parents.values() for name in group}
        followed = [name for name in followed if name not in replaced] + list(parents)
        values = {"NT": states, "NE": states | sizes}
        any_size = st.one_of(sizes, sizes, sizes, st.sampled_from([None, "too-small"]))
        visits.append(
            {n: (draw(values.get(n[:2], any_size)), *parents.get(n, ())) for n in followed}
        )
    gaps = [draw(st.sampled_from([14, 28, 42, 70])) for _ in visits[1:]]
    days = [sum(gaps[:count]) for count in range(len(visits))]
    every = dict.fromkeys(name for visit in visits for name in visit)
    return history(days, **{n: [visit.get(n, UNLISTED) for visit in visits] for n in every})
