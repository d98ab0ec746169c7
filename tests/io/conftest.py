import pytest

from tests.io.scans import scan, slices_of


@pytest.fixture
def volume():
    return scan()


@pytest.fixture
def slices(volume, tmp_path):
    return slices_of(volume, tmp_path)
