import pytest

from heartfit.slicer_ui.messages import format_for_panel


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give that model as `model`.", "Give that model as Advanced > Model."),
        ("Choose `method='adaboost'`.", 'Choose Advanced > Method "AdaBoost".'),
        ("Give `series='3,4'`.", 'Give Advanced > Series "3,4".'),
        ("Run `heartfit train myocardium`.", 'Run "heartfit train myocardium".'),
        ("Use `mapping`.", "Use the option mapping (in HeartFit's Python API only)."),
    ],
)
def test_format_for_panel_names_controls(message, expected):
    assert format_for_panel(message) == expected
