import numpy as np
import pytest
from scipy import ndimage

import heartfit
from heartfit.diagnostics import UnmeasuredReason, WarningCode
from heartfit.errors import InvalidOptionError
from heartfit.io.images import to_sitk
from heartfit.structures import AORTA, ARCH, BRANCHES, LA, LV, LV_WALL, RA, RV, TRUNK
from heartfit.worker import tasks
from Testing.helpers import compute_dice, get_values, get_warning_codes
from Testing.whole_heart.helpers import add_septal_defect, exchange_labels


def find_deepest_point(phantom, structure):
    depths = ndimage.distance_transform_edt(phantom.labels == structure.label)
    return phantom.grid.to_world(np.array(np.unravel_index(depths.argmax(), depths.shape)))


def build_result(phantom, labels):
    return heartfit.from_labels(to_sitk(labels, phantom.grid))


@pytest.fixture(scope="module")
def result(ct_phantom):
    return build_result(ct_phantom, ct_phantom.labels)


def test_relabel_chamber_exchanges_ventricles_and_restores_mesh(ct_phantom, result, tmp_path):
    point = find_deepest_point(ct_phantom, LV)
    inverted = heartfit.relabel_chamber(result, point, "rv")
    (frame,) = inverted.frames
    assert np.array_equal(frame.labels, exchange_labels(ct_phantom.labels, (LV, RV)))
    assert frame.heart is None
    assert not frame.outdated
    assert WarningCode.UNUSUAL_CONNECTION in get_warning_codes(inverted)
    assert get_values(inverted)["rv_volume"] == pytest.approx(get_values(result)["lv_volume"])
    assert frame.unmeasured[LV_WALL.label] is UnmeasuredReason.UNCERTAIN_LABELS

    heartfit.save(inverted, tmp_path / "result")
    restored = tasks.relabel_chamber(heartfit.load(tmp_path / "result"), point, "lv", 0, None)
    assert np.array_equal(restored.frames[0].labels, ct_phantom.labels)
    assert restored.frames[0].heart is not None
    assert WarningCode.UNUSUAL_CONNECTION not in get_warning_codes(restored)


def test_relabel_chamber_exchanges_arteries_with_distal_parts(ct_phantom, result):
    relabeled = heartfit.relabel_chamber(result, find_deepest_point(ct_phantom, ARCH), "trunk")
    expected = exchange_labels(ct_phantom.labels, (AORTA, TRUNK), (ARCH, BRANCHES))
    assert np.array_equal(relabeled.frames[0].labels, expected)


def test_relabel_chamber_splits_label_at_septal_defect(ct_phantom, result):
    expected = add_septal_defect(ct_phantom)
    merged = result.with_labels(0, np.where(expected == LV.label, RV.label, expected))
    labels = heartfit.relabel_chamber(merged, find_deepest_point(ct_phantom, LV), "lv").frames[0].labels
    assert min(compute_dice(labels, expected, label) for label in (LV.label, RV.label)) > 0.93


def test_relabel_chamber_merges_parts_of_one_cavity(ct_phantom):
    point = find_deepest_point(ct_phantom, LA)
    labels = np.where(ct_phantom.labels == RA.label, 0, ct_phantom.labels).astype(np.uint8)
    expected = labels.copy()
    distances = np.linalg.norm(np.indices(labels.shape).T - ct_phantom.grid.to_index(point), axis=-1).T
    labels[(labels == LA.label) & (distances < 12)] = RA.label
    relabeled = heartfit.relabel_chamber(build_result(ct_phantom, labels), point, "la")
    assert np.array_equal(relabeled.frames[0].labels, expected)
    assert WarningCode.ABSENT_CHAMBER in get_warning_codes(relabeled)
    assert "ra_volume" not in get_values(relabeled)


def test_relabel_chamber_returns_same_result_for_correct_label(ct_phantom, result):
    assert heartfit.relabel_chamber(result, find_deepest_point(ct_phantom, LV), "lv") is result


def test_relabel_chamber_rejects_invalid_arguments(ct_phantom, result):
    for point, structure, parameter in [
        (find_deepest_point(ct_phantom, LV_WALL), "lv", "point"),
        ((1e4, 0, 0), "lv", "point"),
        ((np.nan, 0, 0), "lv", "point"),
        (find_deepest_point(ct_phantom, LV), "laa", "structure"),
    ]:
        with pytest.raises(InvalidOptionError) as error:
            heartfit.relabel_chamber(result, point, structure)
        assert error.value.parameter == parameter
