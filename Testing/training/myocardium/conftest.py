import numpy as np
import pytest
import SimpleITK as sitk

from heartfit.io.images import to_sitk
from heartfit.myocardium.phantom import generate_phantom

# Indexed by HeartFit's label values.
STORED_VALUES = np.array([0, 30, 10, 0, 0, 20, 0, 0, 0], np.uint8)


@pytest.fixture(scope="session")
def cases_directory(priors, tmp_path_factory):
    """Four cases without landmarks, with the label values 30 (LV), 10 (RV) and 20 (LV wall)."""
    directory = tmp_path_factory.mktemp("cases")
    for seed in range(4):
        phantom = generate_phantom(priors, seed=seed)
        sitk.WriteImage(to_sitk(phantom.voxels, phantom.grid), directory / f"heart{seed}.nrrd")
        sitk.WriteImage(to_sitk(STORED_VALUES[phantom.labels], phantom.grid), directory / f"heart{seed}_label.nrrd")
    return directory
