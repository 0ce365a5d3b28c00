import numpy as np
import pytest
import slicer

from heartfit.diagnostics import WarningCode
from heartfit.slicer_ui.scene.case import RESULT_ROLE
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE


@pytest.mark.usefixtures("phantom_case")
@pytest.mark.parametrize("with_volume", [True, False])
def test_hardened_transform_does_not_count_as_edit(user, with_volume):
    before = user.read_measurements()
    case = user.case
    transform = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    matrix = np.eye(4)
    matrix[:3, 3] = 11, -17, 23
    transform.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(matrix))
    case.volume.SetAndObserveTransformNodeID(transform.GetID())
    if with_volume:
        case.volume.HardenTransform()
    case.get_node(LABELS_ROLE).HardenTransform()
    case.collect_edits()
    user.wait_until_idle()
    assert user.read_measurements() == before
    assert case.result.warning_summaries[0].warning.code is WarningCode.SCAN_MOVED
    assert not case.frame.outdated


@pytest.mark.usefixtures("phantom_case")
def test_deleted_fit_node_is_stored_again(user):
    user.host.select_module(None)
    slicer.mrmlScene.RemoveNode(user.case.get_node(RESULT_ROLE))
    user.wait_until_idle()
    assert user.case.serialized_result
