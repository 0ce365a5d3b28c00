import json

import pytest

from Testing.reference_values.runs import EXPECTED_PATH, RUNS, compute_run_values

DICE_TOLERANCE = 0.005
RELATIVE_TOLERANCE = 0.005
# Measurements are rounded to two decimals.
ABSOLUTE_TOLERANCE = 0.02


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_run_reproduces_reference_values(data, name):
    expected = json.loads(EXPECTED_PATH.read_text())[name]
    actual = compute_run_values(RUNS[name], data)
    assert len(expected["measurements"]) >= 3
    assert actual["dice"] == pytest.approx(expected["dice"], abs=DICE_TOLERANCE)
    assert actual["measurements"] == pytest.approx(
        expected["measurements"], rel=RELATIVE_TOLERANCE, abs=ABSOLUTE_TOLERANCE
    )
