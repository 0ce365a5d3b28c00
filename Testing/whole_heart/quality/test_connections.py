import numpy as np
import pytest

from heartfit.diagnostics import UnmeasuredReason, WarningCode
from heartfit.result.frame import Frame
from heartfit.structures import AORTA, ARCH, BRANCHES, LA, LV, RA, RV, TRUNK
from heartfit.whole_heart.quality.connections import check_connections, has_unusual_connections
from Testing.whole_heart.helpers import add_septal_defect, exchange_labels


def get_warnings(labels, grid, unmeasured=None):
    return check_connections(Frame(0, labels, unmeasured=unmeasured or {}), grid).warnings


def test_check_connections_accepts_normal_heart(ct_phantom):
    assert not get_warnings(ct_phantom.labels, ct_phantom.grid)


def test_check_connections_names_septal_defect(ct_phantom):
    (warning,) = get_warnings(add_septal_defect(ct_phantom), ct_phantom.grid)
    assert warning.code is WarningCode.UNUSUAL_CONNECTION
    assert "heart: LV cavity touches RV cavity." in warning.text


def test_check_connections_names_small_septal_opening_once(ct_phantom):
    labels = add_septal_defect(ct_phantom, radius_mm=4.5)
    frame = check_connections(check_connections(Frame(0, labels), ct_phantom.grid), ct_phantom.grid)
    assert [warning.code for warning in frame.warnings] == [WarningCode.SEPTAL_OPENING]
    assert not has_unusual_connections(frame)


def test_check_connections_names_transposed_arteries(ct_phantom):
    (warning,) = get_warnings(exchange_labels(ct_phantom.labels, (AORTA, TRUNK), (ARCH, BRANCHES)), ct_phantom.grid)
    assert f"{RV.name} touches {AORTA.name}" in warning.text
    assert f"{LV.name} does not open into {AORTA.name}" in warning.text


def test_check_connections_names_absent_chamber(ct_phantom):
    labels = np.where(ct_phantom.labels == RA.label, LA.label, ct_phantom.labels).astype(np.uint8)
    absent, connection = get_warnings(labels, ct_phantom.grid)
    assert (absent.code, absent.label) == (WarningCode.ABSENT_CHAMBER, RA.label)
    assert f"{LA.name} touches {RV.name}" in connection.text


@pytest.mark.parametrize("reason", [UnmeasuredReason.CUT_BY_FIELD_OF_VIEW, UnmeasuredReason.NO_CONTRAST])
def test_check_connections_ignores_structure_that_scan_does_not_show(ct_phantom, reason):
    labels = np.where(ct_phantom.labels == LV.label, 0, ct_phantom.labels).astype(np.uint8)
    assert get_warnings(labels, ct_phantom.grid)
    assert not get_warnings(labels, ct_phantom.grid, {LV.label: reason})
