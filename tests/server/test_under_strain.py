"""Small runs of the load and kill checks in benchmarks/, and the cache that bounds memory."""

import weakref

import numpy as np

from benchmarks import server_kills, server_load
from meaformer import Geometry, Volume
from meaformer.server.cache import VolumeCache


def test_clients_at_once_get_their_own_answers(tmp_path):
    outcome = server_load.run(tmp_path, clients=8, requests=40, series=3)
    assert (outcome.errors, outcome.crossed) == ([], 0)


def test_acknowledged_saves_survive_kills(tmp_path):
    outcome = server_kills.run(tmp_path, kills=3)
    assert outcome.lost == 0
    assert 3 <= outcome.acknowledged <= outcome.stored == outcome.segs == outcome.reports


def test_the_cache_lets_go_of_the_least_recently_used_scan():
    cache, alive = VolumeCache(2500), weakref.WeakValueDictionary()

    def get(key, slices=5):
        hu = np.zeros((slices, 10, 10), np.int16)
        volume = Volume(hu, Geometry.from_spacing(hu.shape, (1, 1, 1)))
        alive[key] = cache.get(key, lambda: volume)

    for key in "abac":
        get(key)
    assert set(alive) == {"a", "c"}
    get("larger than the cache", slices=50)
    assert set(alive) == {"larger than the cache"}
