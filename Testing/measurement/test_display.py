from dataclasses import replace

import numpy as np
import pytest

from heartfit.measurement.display import format_interval, format_number, format_unit, renumber_slices
from heartfit.result.measurement import Measurement
from Testing import phantoms


@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [
        (176.94, "mL", "177"),
        (4.26, "mL", "4.3"),
        (8.4, "%", "8"),
        (-0.2, "%", "0"),
        (-18.4, "%", "\N{MINUS SIGN}18"),
        (11.26, "mm", "11.3"),
        (1.826, "m2", "1.83"),
    ],
)
def test_format_number_rounds_by_unit(value, unit, expected):
    assert format_number(value, unit) == expected


def test_format_interval_and_unit():
    assert format_interval(Measurement("key", "name", 60, "%", None, 55.6, 64.2)) == "56\N{EN DASH}64"
    assert format_interval(Measurement("key", "name", 60, "%", None)) == ""
    assert [format_unit(unit) for unit in ("mL/m2", "mm2")] == ["mL/m²", "mm²"]


def test_renumber_slices_counts_from_one_at_the_base():
    text = "Slices 0, 3 to 5: missing. Frame 2 is doubtful in slice 10. Slices that lack phases: 2."
    frame = phantoms.build_frame()
    expected = "Slices 1, 4 to 6: missing. Frame 2 is doubtful in slice 11. Slices that lack phases: 2."
    assert renumber_slices(text, phantoms.build_result(frame)) == expected
    parameters = replace(frame.state.parameters, axes=np.diag([1.0, 1, -1]))
    apex_first_frame = replace(frame, state=replace(frame.state, parameters=parameters))
    expected = "Slices 6 to 8, 11: missing. Frame 2 is doubtful in slice 1. Slices that lack phases: 2."
    assert renumber_slices(text, phantoms.build_result(apex_first_frame)) == expected
