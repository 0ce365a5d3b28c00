from dataclasses import replace

import numpy as np
import pytest

from heartfit.diagnostics import UnmeasuredReason
from heartfit.geometry.grid import crop_grid
from heartfit.slicer_ui.scene import nodes, volumes
from heartfit.worker.tasks import build_scan
from Testing.slicer_ui.scene.test_transforms import apply_rigid_transform
from Testing.slicer_ui.user import add_segmentable_copy


@pytest.fixture
def study(cine_scan):
    box = (slice(4, 5), *(slice(0, size) for size in cine_scan.grid.shape[1:]))
    cine = replace(cine_scan, voxels=cine_scan.voxels[:, *box], grid=crop_grid(cine_scan.grid, box))
    return replace(cine_scan, cycle_defect=UnmeasuredReason.PARTIAL_CYCLE, long_axis_cines=(cine,))


def test_cycle_defect_and_long_axis_cines_survive_saved_scene(user, study, tmp_path):
    user.load_scan(study)
    user.save_and_reopen_scene(tmp_path / "scene.mrb")
    scan = build_scan(volumes.export_image(user.case.volume))
    assert scan.cycle_defect is study.cycle_defect
    np.testing.assert_array_equal(scan.long_axis_cines[0].voxels, study.long_axis_cines[0].voxels)
    volumes.add_long_axis(user.case.volume, study.long_axis_cines[0])
    user.controller.remove_case()
    for class_name in ("vtkMRMLTextNode", "vtkMRMLSequenceNode", volumes.VOLUME_CLASS):
        assert not nodes.get_nodes_by_class(class_name)


@pytest.mark.parametrize("is_hardened", [True, False])
def test_changed_geometry_keeps_cycle_defect_but_not_long_axis_cines(host, study, is_hardened):
    volume = volumes.add_scan(study, "Scan")
    if is_hardened:
        apply_rigid_transform(volume, scale=1.1)
        volume = add_segmentable_copy(volume)
    else:
        for frame_volume in (volume, *volumes.get_frame_volumes(volume)):
            frame_volume.SetOrigin(1, 2, 3)
    scan = build_scan(volumes.export_image(volume))
    assert (scan.cycle_defect, scan.long_axis_cines) == (study.cycle_defect, ())
