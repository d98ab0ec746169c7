import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from meaformer.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

REAL_DATA = Path(os.environ.get("MEAFORMER_TEST_DATA", Path(__file__).parents[2] / "shared/data"))


@pytest.fixture(scope="session")
def need():
    """Skip for a user who lacks something; fail in CI, where nothing may be skipped."""

    def need(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return need


@pytest.fixture(scope="session")
def real_data(need):
    need(REAL_DATA.is_dir(), "the real CT data; set MEAFORMER_TEST_DATA")
    return REAL_DATA


@pytest.fixture(scope="session")
def measurer():
    from meaformer import Measurer

    return Measurer(device="cpu")


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run the `meaformer` command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run
