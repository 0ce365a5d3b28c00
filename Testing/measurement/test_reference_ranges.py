from dataclasses import replace

import numpy as np
import pytest

from heartfit.api.results import with_details
from heartfit.measurement import reference_ranges
from heartfit.measurement.definitions import DEFINITIONS
from heartfit.measurement.reference_ranges import ReferenceRange, describe_reference_ranges, find_reference_range
from heartfit.options import Pipeline
from Testing import phantoms


@pytest.fixture(scope="module")
def adult_result():
    return with_details(phantoms.build_cine_result(), age_years=18, sex="male")


def test_find_reference_range_follows_sex_and_papillary_convention(adult_result):
    assert find_reference_range(adult_result, "lv_mass_indexed") == ReferenceRange(39, 72)
    assert find_reference_range(with_details(adult_result, sex="F"), "lv_mass_indexed") == ReferenceRange(33, 56)
    frames = tuple(
        replace(frame, state=replace(frame.state, trabecular_mask=np.zeros(frame.labels.shape, bool)))
        for frame in adult_result.frames
    )
    mass_result = replace(adult_result, frames=frames)
    assert find_reference_range(mass_result, "lv_mass_indexed") == ReferenceRange(44, 84)
    assert find_reference_range(mass_result, "lv_mass") is None
    assert "adult men, with papillary muscles as mass (Kawel-Boehm" in describe_reference_ranges(mass_result)


def test_find_reference_range_needs_an_adult_of_known_sex_and_a_short_axis_cine(adult_result):
    results_by_cause = {
        "adults only": with_details(adult_result, age_years=17.9),
        "age or sex": with_details(adult_result, age_years=None),
        "sex is unknown": with_details(adult_result, sex=None),
        "single frame": replace(adult_result, frames=adult_result.frames[:1]),
        "cine MRI only": replace(adult_result, pipeline=Pipeline.WHOLE_HEART),
        "made elsewhere": replace(adult_result, pipeline=Pipeline.LABELS),
    }
    for cause, result in results_by_cause.items():
        assert find_reference_range(result, "lv_mass") is None
        assert cause in describe_reference_ranges(result)


def test_reference_range_contains_the_value_as_displayed():
    assert [ReferenceRange(51, 77).contains(value) for value in (50.4, 50.6, 77.4, 77.6)] == [False, True, True, False]


def test_reference_ranges_have_defined_keys():
    for table in reference_ranges._LIMITS_BY_CONVENTION.values():
        assert set(table) <= set(DEFINITIONS)
