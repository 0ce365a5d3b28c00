import numpy as np
from scipy import ndimage

from heartfit.result.metadata import Status
from heartfit.structures import LA, RA
from heartfit.whole_heart.relabeling import RELABELED_STRUCTURES
from Testing.slicer_ui.user import User


def test_click_exchanges_misnamed_atria(host, heart_scan, heart_result):
    user = User(host, "WholeHeartSeg")
    user.load_scan(heart_scan, heart_result)
    labels = heart_result.frames[0].labels
    point = heart_result.grid.to_world(np.array(ndimage.center_of_mass(labels == RA.label)))
    for structure, position, expected_text in ((RA, point, "already"), (LA, heart_result.grid.origin, "no label")):
        user.select_item("relabelBox", RELABELED_STRUCTURES.index(structure))
        user.click("relabelButton")
        user.click_at(position)
        assert expected_text in user.message
        assert user.case.result.status is Status.AUTOMATIC
    user.click("relabelButton")
    user.click_at(point)
    np.testing.assert_array_equal(user.read_labels() == LA.label, labels == RA.label)
    assert user.case.result.status is Status.CORRECTED
    assert not user.get_widget("relabelButton").isChecked()
