import pytest

from tests.retraining.sites import generated_scans, shifted_model, write_studies


@pytest.fixture(scope="session")
def scans():
    return generated_scans()


@pytest.fixture(scope="session")
def studies(scans, tmp_path_factory):
    return write_studies(scans, tmp_path_factory.mktemp("studies"))


@pytest.fixture(scope="session")
def other_model(tmp_path_factory):
    return shifted_model(tmp_path_factory.mktemp("other"), 1)
