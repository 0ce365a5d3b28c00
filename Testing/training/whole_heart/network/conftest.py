import pytest

from heartfit.options import Modality
from heartfit.whole_heart.atlas.model import load_shipped_atlas_model
from heartfit.whole_heart.atlas.propagation import AtlasRegistration, build_initial_warp


@pytest.fixture(scope="session")
def identity_registration():
    """The shipped MRI atlas, registered to its own image."""
    (atlas,) = load_shipped_atlas_model(Modality.MRI).atlases
    return AtlasRegistration(atlas, build_initial_warp(atlas, atlas.center, atlas.size_mm), 1, 1)
