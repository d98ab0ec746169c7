import pytest

from meaformer import generate_patient


@pytest.fixture(scope="session")
def visit():
    return generate_patient(seed=3).visits[0]
