"""The duration of each step in the headless Slicer host, and the longest time for which it would block the window.

python benchmarks/slicer_speed.py DATA

Each module is timed in a new process, so that opening it includes its imports. For the same reason, this script
imports HeartFit only inside its functions.
"""

import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import create_parser, print_markdown_row, print_markdown_table

# The headless host is part of the tests.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

CT_SHAPE = (512, 512, 300)
CINE_REPEAT_COUNT = 5
TIMER_INTERVAL_MS = 5
WARP_DISPLACEMENT_MM = 10


@contextmanager
def time_step(name):
    """Print a table row for the enclosed block. The window counts as blocked while a timer cannot fire."""
    from PySide6 import QtCore

    timestamps = []

    def record_timestamp():
        timestamps.append((time.perf_counter(), time.thread_time()))

    timer = QtCore.QTimer()
    timer.timeout.connect(record_timestamp)
    timer.start(TIMER_INTERVAL_MS)
    record_timestamp()
    yield
    record_timestamp()
    timer.stop()
    total_seconds = timestamps[-1][0] - timestamps[0][0]
    blocked_seconds, blocked_cpu_seconds = np.diff(timestamps, axis=0).max(axis=0)
    print_markdown_row([name, f"{total_seconds:.2f}", f"{blocked_seconds:.2f}", f"{blocked_cpu_seconds:.2f}"])


def create_user(host, module_name):
    """Return the driver of a module's panel, once the panel's background imports have finished."""
    from heartfit.slicer_ui.self_tests import wait_until
    from Testing.slicer_ui.user import User

    user = User(host, module_name)
    with time_step("… its remaining imports"):
        wait_until(lambda: all(name in sys.modules for name in user.panel.preloaded_modules))
    return user


def time_edit_and_export(user, directory):
    """Time a brush stroke's update, the refit and the export. The segment editor's own work is not timed."""
    from heartfit.structures import LV

    frame = user.case.frame
    box = frame.bounding_box
    brush = np.zeros(user.case.grid.shape, bool)
    brush[box][tuple(np.argwhere(frame.labels[box] == LV.label)[:200].T)] = True
    user.paint(LV, brush, erase=True, wait=False)
    with time_step("… values after a brush stroke"):
        user.wait_until_idle()
    with time_step("… refit to corrections"):
        user.click("refitButton")
    assert not user.case.frame.outdated, user.message
    with time_step("… export"):
        user.click("exportButton", directory)
    assert "Saved" in user.message, user.message


def time_myocardium(user, data_directory, directory):
    """Time the MedialMyocardium panel on a cine of 20 frames, and on one of 100."""
    from heartfit.structures import LV

    with time_step("Sunnybrook cine, 20 frames: load, and propose landmarks"):
        user.click("dicomButton", data_directory / "sunnybrook" / "SCD0000101")
    with time_step("… segment"):
        user.click("runButton")
    cavity_voxels = np.argwhere(user.case.frame.labels == LV.label)
    middle_voxels = cavity_voxels[cavity_voxels[:, 0] == np.median(cavity_voxels[:, 0]).round()]
    user.click("pinLvButton")
    with time_step("… refit to a pin"):
        user.click_at(user.case.grid.to_world(0.8 * middle_voxels[0] + 0.2 * middle_voxels.mean(axis=0)))

    short_volume = user.case.volume
    save_repeated_cine(user.case, directory / "long")
    with time_step("The same five times over, 100 frames: open its result"):
        user.click("openResultButton", directory / "long")
    with time_step("… step through 20 frames"):
        for frame_index in range(20):
            user.get_widget("frameSlider").setValue(frame_index)
            user.wait_until_idle()
    with time_step("… bullseye and curves"):
        user.select_item("layoutBox", 1)
    user.select_item("layoutBox", 0)
    time_edit_and_export(user, directory)
    long_volume = user.case.volume
    user.select_volume(short_volume)
    with time_step("… return to it from another case"):
        user.select_volume(long_volume)
    time_multi_volume_copy(user)


def time_multi_volume_copy(user):
    """Time the copy of the open cine as a multi-volume, for which the host has a volume with one channel per frame."""
    from heartfit.slicer_ui.scene import nodes, volumes

    image = volumes.export_image(user.case.volume)
    volume = nodes.add_node(volumes.VOLUME_CLASS, "Multi-volume")
    volumes.set_voxels(volume, np.stack(image.frames, axis=-1), image.grid)
    volume.SetAttribute(volumes.FRAME_LABELS_ATTRIBUTE, ",".join(map(str, range(len(image.frames)))))
    user.select_volume(volume)
    time_copy(user, "… copy it from a multi-volume")


def time_warped_copy(user):
    """Time the copy of the open volume under a grid transform, such as Slicer gives DICOM with a gantry tilt."""
    import slicer

    from heartfit.slicer_ui.scene import nodes, space, staging

    grid = user.case.grid
    corner_indices = np.argwhere(np.ones((2, 2, 2)))
    corners_ras = grid.to_world(corner_indices * grid.shape) * space.LPS_TO_RAS
    displacements_mm = np.zeros((2, 2, 2, 3))
    displacements_mm[1, ..., 1] = WARP_DISPLACEMENT_MM
    displacement_image = staging.create_image_data(displacements_mm)
    displacement_image.SetOrigin(corners_ras.min(axis=0))
    displacement_image.SetSpacing(np.ptp(corners_ras, axis=0))
    transform = slicer.vtkOrientedGridTransform()
    transform.SetDisplacementGridData(displacement_image)
    transform_node = nodes.add_node("vtkMRMLGridTransformNode", "Tilt")
    transform_node.SetAndObserveTransformToParent(transform)
    user.case.volume.SetAndObserveTransformNodeID(transform_node.GetID())
    user.wait_until_idle()
    time_copy(user, "… copy it from under a warp")


def time_copy(user, step_name):
    """Time the copy with which Segment starts on a volume that cannot be segmented directly."""
    volume = user.case.volume
    with time_step(step_name):
        user.controller.run_on_segmentable_case(lambda _case: None)
        user.wait_until_idle()
    assert user.case.volume is not volume, user.message


def save_repeated_cine(case, output_directory):
    """Save a case's result with its frames repeated `CINE_REPEAT_COUNT` times."""
    from heartfit import Scan, save
    from heartfit.slicer_ui.scene import volumes

    voxels = np.array(list(volumes.export_image(case.volume).frames) * CINE_REPEAT_COUNT, np.float32)
    frames = tuple(replace(frame, index=index) for index, frame in enumerate(case.result.frames * CINE_REPEAT_COUNT))
    scan = Scan(voxels, case.result.grid, oriented=True)
    save(replace(case.result, frames=frames).with_scan(scan), output_directory)


def time_whole_heart(user, data_directory, directory):
    """Time the WholeHeartSeg panel on a CT of `CT_SHAPE`."""
    import SimpleITK as sitk

    image = sitk.ReadImage(next(data_directory.glob("ct/LUNGx-CT004*")))
    image = sitk.Resample(
        image,
        CT_SHAPE,
        outputOrigin=image.GetOrigin(),
        outputSpacing=(np.multiply(image.GetSpacing(), image.GetSize()) / CT_SHAPE).tolist(),
        outputDirection=image.GetDirection(),
        useNearestNeighborExtrapolator=True,
    )
    sitk.WriteImage(image, directory / "ct.nrrd")
    with time_step("CT, 512 x 512 x 300: load"):
        user.click("fileButton", directory / "ct.nrrd")
    with time_step("… segment"):
        user.click("runButton")
    time_edit_and_export(user, directory)
    with time_step("… show all four planes"):
        user.select_item("layoutBox", 2)
    with time_step("… export the planes"):
        user.click("planesButton", directory)
    with time_step("… wall thickness"):
        user.click("thicknessBox")
    user.expand_group("castGroup")
    user.click("shellBox")
    with time_step("… save a hollow shell"):
        user.click("castButton", directory / "heart.stl")
    assert "Saved" in user.message, user.message
    time_warped_copy(user)


MODULES = {"MedialMyocardium": time_myocardium, "WholeHeartSeg": time_whole_heart}


def time_module(module_name, data_directory):
    """Start the host in this process, and time one module."""
    from PySide6 import QtCore, QtWidgets

    from Testing.slicer_ui.host import strict
    from Testing.slicer_ui.host.application import Host, install_substitute_modules

    install_substitute_modules()
    host = Host()
    with time_step(f"Open {module_name}"):
        host.select_module(module_name)
        # Reading the widget's `panel` would create it at once.
        while not host.get_module_widget(module_name).parent.native.findChild(QtWidgets.QPushButton, "runButton"):
            QtCore.QCoreApplication.processEvents()
            time.sleep(TIMER_INTERVAL_MS / 1000)
    with TemporaryDirectory() as directory:
        MODULES[module_name](create_user(host, module_name), data_directory, Path(directory))
    host.clean_up_widgets()
    assert not strict.errors, strict.errors


def main():
    parser = create_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--module", choices=MODULES)
    arguments = parser.parse_args()
    if arguments.module:
        time_module(arguments.module, arguments.data.resolve())
        return
    print_markdown_table(["Step", "Seconds", "Longest block", "Most processor time in a block"])
    for module_name in MODULES:
        subprocess.run([sys.executable, __file__, arguments.data, "--module", module_name], check=True)


if __name__ == "__main__":
    main()
