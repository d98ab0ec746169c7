import dataclasses
import datetime
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from meaformer.lib.core.errors import InputError
from meaformer.lib.core.evolution import Description, Event, Finding, Kind, Link, Status, Visit
from meaformer.lib.core.geometry import Geometry
from meaformer.lib.core.lesion import Caliper, Flag, Lesion, Measurement
from meaformer.lib.core.region import Region
from meaformer.lib.store.offers import Offers
from meaformer.lib.store.reads import ConflictError, Origin, Provenance, Read, Scan
from meaformer.lib.store.store import Store

GRID = Geometry(
    (4, 20, 30),
    np.array([0.7, 0, 0]),
    np.array([0, 0.69, 0.1]),
    np.array([[0, 0, z] for z in (0.1, 1.3, 2.9, 7 / 1.1)]),
    1.25,
)
SCAN = Scan("patient", GRID, 7)


def finding(name, seed=0, model="m1"):
    random = np.random.default_rng(seed)
    region = Region.from_mask(GRID, random.random((3, 5, 7)) > 0.4, (1, 2, 3))
    axes = Caliper(random.random((2, 3)), (1.5, 2.5)), Caliper(random.random((2, 3)))
    lesion = Lesion(region, Measurement(*axes, 2, 0.8, (Flag.UNDER_10_MM,)), model)
    said = Description("'); DROP TABLE reads; --", Kind.TARGET, "liver", False)
    return Finding(name, Status.MEASURED, region.center_mm, lesion, said, "present", "a note", 4)


def read(image, *findings, origin=Origin.ACCEPTED, **more):
    visit = Visit(image, datetime.date(2024, 2, 3), 1.25, findings, True, False)
    return Read(visit, {f.id: Provenance(origin, extra={"click": [1]}) for f in findings}, **more)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def test_a_read_comes_back_exactly(store, tmp_path):
    gone = Finding("L2", Status.NOT_FOUND, np.array([1.0, 2, 3]))
    links = (Link(1, "L2", None, Event.DISAPPEARED, 0.25),)
    sent = read("a", finding("L1"), gone, links=links, prior="z", reader="Dr É")
    store.save(sent, SCAN, response={"overall": "SD"})
    saved = Store(tmp_path).latest("a")
    np.testing.assert_equal(dataclasses.asdict(saved.read.visit), dataclasses.asdict(sent.visit))
    np.testing.assert_equal(dataclasses.asdict(saved.scan), dataclasses.asdict(SCAN))
    assert (saved.read.links, saved.read.prior, saved.version.reader) == (links, "z", "Dr É")
    assert saved.read.provenance["L1"].extra == {"click": [1]}
    assert saved.response == {"overall": "SD"}


def test_a_store_without_offers_gains_them_and_they_keep_to_their_grid(store, tmp_path):
    store.save(read("a", finding("L1")), SCAN)
    with closing(sqlite3.connect(store.path)) as database:
        database.executescript("DROP TABLE offers; DROP TABLE follow_ups; DROP INDEX unsent")
    lesion = Store(tmp_path).latest("a").read.measured[0].lesion
    Offers(store.path).add_lesion("a", lesion, {"node": True})
    (offer,) = Offers(store.path).on("a", GRID).lesions
    assert np.array_equal(offer.lesion.mask(), lesion.mask())
    assert offer.prompt == {"node": True}
    moved = dataclasses.replace(GRID, slice_origins_mm=GRID.slice_origins_mm + 1)
    assert Offers(store.path).on("a", moved).lesions == []


def test_saving_and_withdrawing_add_versions(store):
    first = store.save(read("a", finding("L1", 1)), SCAN)
    store.save(read("a", finding("L1", 2)), SCAN)
    store.withdraw("a", "someone")
    assert store.latest("a") is None
    assert store.labelled() == {"a": False}
    assert [(v.number, v.withdrawn) for v in store.versions("a")] == [(1, 0), (2, 0), (3, 1)]
    kept, given = (saved.read.measured[0].lesion.mask() for saved in (store.get("a", 1), first))
    assert np.array_equal(kept, given)


@pytest.mark.parametrize("statement", ["DELETE FROM findings", "UPDATE reads SET reader = 'x'"])
def test_the_database_itself_refuses_to_change_a_save(store, statement):
    store.save(read("a", finding("L1")), SCAN)
    with closing(sqlite3.connect(store.path)) as database, pytest.raises(sqlite3.IntegrityError):
        database.execute(statement)


def test_readers_who_save_at_once_lose_nothing(tmp_path):
    stores = [Store(tmp_path) for _ in range(4)]

    def save(n):
        return stores[n % 4].save(read("a", finding("L1", n), reader=str(n)), SCAN)

    with ThreadPoolExecutor(8) as pool:
        saves = list(pool.map(save, range(32)))
    assert sorted(saved.version.number for saved in saves) == list(range(1, 33))
    assert len({saved.read.provenance["L1"].tracking_uid for saved in saves}) == 1
    for n, saved in enumerate(saves):
        assert stores[0].get("a", saved.version.number).version.reader == str(n)


def test_a_save_from_a_stale_version_is_refused(store):
    store.save(read("a", finding("L1"), reader="Ann"), SCAN, based_on=0)
    with pytest.raises(ConflictError, match="Ann saved version 1"):
        store.save(read("a"), SCAN, based_on=0)
    assert store.save(read("a"), SCAN, based_on=1).version.number == 2


def test_a_save_that_fails_midway_leaves_nothing(store):
    bad = read("a", finding("L1"))
    bad = dataclasses.replace(bad, provenance={"L1": Provenance(Origin.DRAWN, extra={"x": {1}})})
    with pytest.raises(AttributeError):
        store.save(bad, SCAN, send=True)
    assert store.versions("a") == store.outbox() == []


def test_identity_follows_links_through_a_split_and_an_absence(store):
    first = store.save(read("a", finding("L1"), finding("L2")), SCAN).read.provenance
    links = tuple(Link(1, "L2", name, Event.SPLIT, 1) for name in ("L2", "L2.2"))
    lesions = [finding(name) for name in ("L2", "L2.2", "L3")]
    second = store.save(read("b", *lesions, links=links, prior="a"), SCAN).read.provenance
    third = store.save(read("c", finding("L1"), prior="b"), SCAN).read.provenance
    assert {name: x.label_value for name, x in second.items()} == {"L2": 2, "L2.2": 2, "L3": 3}
    assert second["L2"].tracking_uid == first["L2"].tracking_uid != second["L2.2"].tracking_uid
    assert third["L1"] == first["L1"]
    unrelated = store.save(read("d", finding("L1")), SCAN).read.provenance
    assert unrelated["L1"].tracking_uid != first["L1"].tracking_uid


def test_priors_cannot_form_a_loop(store):
    store.save(read("b", prior="a"), SCAN)
    with pytest.raises(InputError, match="follow itself"):
        store.save(read("a", prior="b"), SCAN)


def test_labels_are_what_readers_now_stand_behind(store):
    store.save(read("a", finding("L1"), finding("L2")), SCAN)
    store.save(read("a", finding("L1", model="m2"), origin=Origin.EDITED), SCAN)
    store.save(read("b", finding("L1", model=None), origin=Origin.PROPOSED), SCAN)
    store.save(read("c", finding("L1", model="m3")), SCAN, tag="original")
    assert [(x.image, x.version, x.finding, x.origin) for x in store.labels()] == [
        ("a", 2, "L1", Origin.EDITED)
    ]
    assert (store.model_version("patient"), store.model_version("other")) == ("m2", None)


def test_the_outbox_holds_a_save_until_it_is_sent(store):
    version = store.save(read("a", finding("L1")), SCAN, send=True).version
    store.record_sending(version, "It is down.")
    assert [(v.archived, v.archive_error) for v in store.outbox()] == [(False, "It is down.")]
    store.record_sending(version, None)
    assert store.outbox() == []
    assert store.latest("a").version.archived


def test_a_newer_or_damaged_store_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "store.sqlite"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99, from a newer MeaFormer"):
        Store(tmp_path)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match="Restore it from a backup"):
        Store(tmp_path)
    assert path.read_bytes() == b"not a database" * 100
