import numpy as np
import pytest

from heartfit.errors import InvalidOptionError
from heartfit.myocardium.model import LABELER_NAME, LOCATOR_NAME, MedialModel, build_model_arrays


def test_build_model_arrays_reproduces_stored_keys_and_values():
    model = MedialModel.load()
    networks = {LABELER_NAME: model.labeler, LOCATOR_NAME: model.locator}
    actual = build_model_arrays(model.priors, model.detectors, networks)
    assert set(actual) == set(model.arrays)
    for key, values in actual.items():
        np.testing.assert_array_equal(values, model.arrays[key], strict=True, err_msg=key)


def test_with_thickness_prior_rejects_unknown_name():
    with pytest.raises(InvalidOptionError, match="markov, pca, none") as error:
        MedialModel.load().with_thickness_prior("gauss")
    assert error.value.parameter == "thickness_prior"
