import numpy as np
import pytest
import slicer

from heartfit.slicer_ui.scene import nodes, segments
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.structures import LV_WALL, RV, RV_WALL, STRUCTURES


@pytest.mark.usefixtures("phantom_case")
def test_read_labels_handles_layers_on_other_grids(user):
    case = user.case
    before = user.read_labels()
    segmentation = case.get_node(LABELS_ROLE).GetSegmentation()
    segmentation.SeparateSegmentLabelmap(RV.key)
    layer = segmentation.GetSegment(RV.key).GetRepresentation(segments.LABELMAP)
    layer.SetSpacing(np.divide(layer.GetSpacing(), [1, 1, 1.001]))
    segmentation.AddEmptySegment("scar")
    np.testing.assert_array_equal(
        segments.read_labels(case.get_node(LABELS_ROLE), case.grid, case.result.structures), before
    )


def test_write_labels_sets_name_color_and_terminology(host, phantom_result):
    node = nodes.add_node("vtkMRMLSegmentationNode", "All")
    segments.write_labels(node, phantom_result.frames[0], phantom_result.grid, STRUCTURES)
    for structure in STRUCTURES:
        segment = node.GetSegmentation().GetSegment(structure.key)
        entry = slicer.vtkSlicerTerminologyEntry()
        assert segment.GetName() == structure.name
        np.testing.assert_allclose(np.multiply(segment.GetColor(), 255), structure.color)
        assert host.core.terminologies_logic.DeserializeTerminologyEntry(segment.GetTerminology(), entry)
        assert entry.GetTypeObject().GetCodeValue() == structure.code[0]
        if structure in (LV_WALL, RV_WALL):
            assert host.core.terminologies_logic.FindTerminologyNames(
                "SCT", "123037004", "SCT", structure.code[0], "", "", []
            ) == ("Segmentation category and type - HeartFit",)
