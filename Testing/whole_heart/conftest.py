import pytest

from heartfit.options import Modality
from heartfit.whole_heart.atlas.model import load_shipped_atlas_model
from heartfit.whole_heart.phantom import generate_heart_phantom
from Testing.whole_heart.helpers import fit_frame


@pytest.fixture(scope="session")
def ct_phantom():
    return generate_heart_phantom(Modality.CT, step_mm=2.0)


@pytest.fixture(scope="session")
def fine_phantom():
    return generate_heart_phantom(Modality.CT, step_mm=1.5)


@pytest.fixture(scope="session")
def meshed_frame(fine_phantom):
    """The reference labels of `fine_phantom`, with their mesh."""
    return fit_frame(fine_phantom.labels, fine_phantom.grid)


@pytest.fixture(scope="session")
def mri_model():
    return load_shipped_atlas_model(Modality.MRI)
