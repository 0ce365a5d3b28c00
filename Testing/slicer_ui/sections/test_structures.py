from dataclasses import replace

import numpy as np

from heartfit.image.scan import Scan
from heartfit.result.metadata import Status
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.structures import LV, RA
from Testing.slicer_ui.host import qt
from Testing.slicer_ui.user import User


def test_cleared_structure_is_hidden_in_every_frame_and_keeps_its_values(host, heart_scan, heart_result):
    user = User(host, "WholeHeartSeg")
    frames = tuple(replace(heart_result.frames[0], index=index) for index in range(2))
    scan = Scan(np.repeat(heart_scan.voxels, 2, axis=0), heart_scan.grid, oriented=True)
    user.load_scan(scan, replace(heart_result, frames=frames))
    expected_values = user.read_measurements()
    item = user.get_widget("structureList").item(user.get_row_texts("structureList").index(RA.name))
    item.setCheckState(qt.Qt.Unchecked)
    for frame_index in (1, 0):
        user.get_widget("frameSlider").setValue(frame_index)
        user.wait_until_idle()
        assert not user.case.get_node(LABELS_ROLE).GetDisplayNode().GetSegmentVisibility(RA.key)
        assert not user.case.get_node(RA.key).GetDisplayVisibility()
        assert user.case.get_node(LV.key).GetDisplayVisibility()
    assert user.read_measurements() == expected_values
    assert user.case.result.status is Status.AUTOMATIC
    item.setCheckState(qt.Qt.Checked)
    assert user.case.get_node(RA.key).GetDisplayVisibility()
