import pytest

from meaformer.lib.phantoms.patient import generate_patient


@pytest.fixture(scope="session")
def patient():
    """Three visits, with growth, shrinkage, a merge, a split, a new lesion and one that goes."""
    return generate_patient(visits=3, shape_kji=(64, 224, 224))
