"""Takes the tutorials' screenshots in the host: `HEARTFIT_DATA=... python -m Testing.slicer_ui.screenshots`."""

import os
from pathlib import Path

import numpy as np
import slicer
from PIL import Image

from Testing.slicer_ui.host import strict
from Testing.slicer_ui.host.application import PANEL_PIXELS, ROOT, Host, install_substitute_modules
from Testing.slicer_ui.host.views import LAYOUT_SIZE_PIXELS

DATA_DIRECTORY = Path(os.environ["HEARTFIT_DATA"])
SCALE_FACTOR = 0.8
JPEG_QUALITY = 72


def save_screenshot(image, name):
    resized_image = image.resize(tuple(round(SCALE_FACTOR * side) for side in image.size), Image.Resampling.LANCZOS)
    resized_image.save(ROOT / "Resources" / "Screenshots" / f"{name}.jpg", quality=JPEG_QUALITY)


def capture_myocardium(user):
    host = user.host
    user.click("dicomButton", DATA_DIRECTORY / "sunnybrook" / "SCD0000101")
    top_left_box = (0, 0, PANEL_PIXELS + LAYOUT_SIZE_PIXELS[0] // 2, LAYOUT_SIZE_PIXELS[1] // 2)
    save_screenshot(host.take_screenshot().crop(top_left_box), "myocardium-landmarks")
    user.click("runButton")
    # Example values, which the tutorial names as such.
    for name, text in (("heightBox", "175"), ("weightBox", "80"), ("ageBox", "53")):
        user.type_text(name, text)
    user.select_item("sexBox", 2)
    user.click("thicknessBox")
    save_screenshot(host.take_screenshot(), "myocardium-review")
    user.click("thicknessBox")
    user.select_item("layoutBox", 2)
    save_screenshot(host.layout.take_screenshot(), "myocardium-slices")
    user.select_item("layoutBox", 1)
    bullseye_image = Image.fromarray(host.layout.render_view("HeartFitBullseye"))
    save_screenshot(bullseye_image.crop(bullseye_image.getbbox()), "myocardium-bullseyes")
    user.select_item("layoutBox", 0)

    before = host.layout.render_view("Red")
    slice_indices = user.case.frame.state.parameters.build_coordinate_system(user.case.grid).slice_indices
    slice_index = slice_indices[int(user.get_widget("sliceLabel").text().strip("Slice :")) - 1]
    cavity = np.argwhere(user.case.frame.labels[slice_index] == 1)
    user.click("pinLvButton")
    user.click_at(user.case.grid.to_world(np.array([slice_index, *(0.75 * cavity[0] + 0.25 * cavity.mean(axis=0))])))
    user.click("pinLvButton")
    save_screenshot(Image.fromarray(np.hstack([before, host.layout.render_view("Red")])), "myocardium-pin")


def capture_long_axis(user):
    slicer.mrmlScene.Clear()
    user.click("dicomButton", DATA_DIRECTORY / "bivme")
    user.click("runButton")
    user.select_item("layoutBox", 3)
    user.reveal_widget("undoButton")
    save_screenshot(user.host.take_screenshot(), "myocardium-long-axis")


def capture_whole_heart(user):
    slicer.mrmlScene.Clear()
    user.click("fileButton", next(DATA_DIRECTORY.glob("ct/LUNGx-CT004*")))
    user.click("runButton")
    save_screenshot(user.host.take_screenshot(), "whole-heart-review")
    user.select_item("layoutBox", 2)
    save_screenshot(user.host.layout.take_screenshot(), "whole-heart-planes")


if __name__ == "__main__":
    install_substitute_modules()
    from Testing.slicer_ui.user import User

    application = Host()
    capture_myocardium(User(application, "MedialMyocardium"))
    capture_long_axis(User(application, "MedialMyocardium"))
    capture_whole_heart(User(application, "WholeHeartSeg"))
    application.clean_up_widgets()
    assert not strict.errors, strict.errors
