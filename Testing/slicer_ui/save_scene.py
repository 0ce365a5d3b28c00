"""Adds a small synthetic scene of the present format to `saved/`: `python -m Testing.slicer_ui.save_scene NAME`.

Run it when the format changes, and keep the earlier scenes: every later version must open them.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import slicer
from vtkmodules.vtkFiltersCore import vtkQuadricDecimation

import heartfit
from heartfit.geometry.grid import compute_bounding_box, crop_grid
from heartfit.geometry.polydata import convert_from_polydata, convert_to_polydata
from heartfit.image.scan import Scan
from heartfit.myocardium.model import MedialModel
from heartfit.myocardium.phantom import generate_phantom
from heartfit.structures import RV
from heartfit.whole_heart.phantom import generate_heart_phantom
from Testing.slicer_ui.host.application import Host, install_substitute_modules

SAVED_DIRECTORY = Path(__file__).with_name("saved")
MARGIN_PIXELS = 12
GRAY_LEVEL_COUNT = 30


def segment_cine_phantom():
    priors = MedialModel.load().priors
    diastole, systole = (
        generate_phantom(replace(priors, template=priors.template * [scale, scale, 1, 1])) for scale in (1, 0.85)
    )
    _, *in_plane_ranges = compute_bounding_box(diastole.labels)
    box = (
        slice(0, len(diastole.labels)),
        *(slice(extent.start - MARGIN_PIXELS, extent.stop + MARGIN_PIXELS) for extent in in_plane_ranges),
    )
    voxels = np.rint(GRAY_LEVEL_COUNT * np.array([diastole.voxels[box], systole.voxels[box]]))
    return heartfit.segment_myocardium(Scan(voxels, crop_grid(diastole.grid, box), oriented=True), diastole.landmarks)


def segment_heart_phantom():
    phantom = generate_heart_phantom(step_mm=3)
    scan = Scan(np.rint(phantom.voxels[None] / GRAY_LEVEL_COUNT) * GRAY_LEVEL_COUNT, phantom.grid, oriented=True)
    return heartfit.segment_whole_heart(scan)


def reduce_surfaces(result):
    """Keep only a decimated RV surface, since the full surfaces would be most of the file."""
    frames = []
    for frame in result.frames:
        decimation = vtkQuadricDecimation()
        decimation.SetInputData(convert_to_polydata(frame.surfaces[RV.key]))
        decimation.SetTargetReduction(0.97)
        decimation.Update()
        frames.append(replace(frame, surfaces={RV.key: convert_from_polydata(decimation.GetOutput())}))
    return replace(result, frames=tuple(frames))


if __name__ == "__main__":
    install_substitute_modules()
    from Testing.slicer_ui.user import User

    host = Host()
    tables = {}
    for module_name, result in (
        ("MedialMyocardium", segment_cine_phantom()),
        ("WholeHeartSeg", segment_heart_phantom()),
    ):
        user = User(host, module_name)
        user.load_scan(
            replace(result.scan, voxels=result.scan.voxels.astype(np.int16)), reduce_surfaces(result), name=module_name
        )
        user.type_text("labelEdit", "Synthetic")
        tables[module_name] = user.read_measurements()
    SAVED_DIRECTORY.mkdir(exist_ok=True)
    assert slicer.mrmlScene.WriteToMRB(str(SAVED_DIRECTORY / f"{sys.argv[1]}.mrb"))
    (SAVED_DIRECTORY / f"{sys.argv[1]}.json").write_text(json.dumps(tables, indent=2) + "\n", encoding="utf-8")
    host.clean_up_widgets()
