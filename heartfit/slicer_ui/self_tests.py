"""The modules' self-tests. Each segments, corrects and exports a synthetic scan through the module's panel."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import slicer

from heartfit.api.results import load
from heartfit.geometry.metrics import compute_overlap
from heartfit.slicer_ui.entry import load_sample
from heartfit.slicer_ui.scene import points, segments
from heartfit.slicer_ui.scene.drawing import INITIAL_MODEL_ROLE, LABELS_ROLE
from heartfit.structures import LA, LV, LV_WALL, RA, RV, Structure

TIMEOUT_SECONDS = 300
POLL_INTERVAL_SECONDS = 0.005
ERASED_VOXEL_COUNT = 30
# No single Windows code page has all of these letters.
EXPORT_DIRECTORY_NAME = "Résultat Müller 心臓"
MIN_SHORT_AXIS_DICE = {LV: 0.9, RV: 0.85, LV_WALL: 0.75}
MIN_WHOLE_HEART_DICE = {LV: 0.85, RV: 0.85, LA: 0.8, RA: 0.8, LV_WALL: 0.7}


def run_myocardium_self_test(test: Any) -> None:
    """Test the MedialMyocardium module. `test` is its ScriptedLoadableModuleTest. Clears the scene."""
    driver = _PanelDriver(test, "MedialMyocardium")
    sample = driver.open_sample()
    case = driver.controller.require_case()
    points.write_landmarks(case.ensure_landmarks_node(), sample["landmarks"])
    wait_until(lambda: case.get_node(INITIAL_MODEL_ROLE) is not None)
    driver.check_segmentation(sample["labels"], MIN_SHORT_AXIS_DICE)
    driver.check_export(driver.check_correction())


def run_whole_heart_self_test(test: Any) -> None:
    """Test the WholeHeartSeg module. `test` is its ScriptedLoadableModuleTest. Clears the scene."""
    driver = _PanelDriver(test, "WholeHeartSeg")
    sample = driver.open_sample()
    driver.check_segmentation(sample["labels"], MIN_WHOLE_HEART_DICE)
    driver.check_export(driver.check_correction())


def wait_until(condition: Callable[[], object]) -> None:
    """Process Qt events until `condition` returns a true value. Raises `TimeoutError` after `TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition was not met within {TIMEOUT_SECONDS} s.")
        slicer.app.processEvents()
        time.sleep(POLL_INTERVAL_SECONDS)


class _PanelDriver:
    """Enters a module with an empty scene, and operates its panel."""

    def __init__(self, test: Any, module_name: str) -> None:
        slicer.mrmlScene.Clear()
        slicer.util.selectModule(module_name)
        panel = slicer.util.getModuleWidget(module_name).panel
        self.controller = panel.controller
        self._test = test
        self._widgets = slicer.util.childWidgetVariables(panel.widget)

    def open_sample(self) -> Mapping[str, Any]:
        """Select a new synthetic scan and the default options, and return the phantom's data."""
        self._test.delayDisplay("Rendering a synthetic scan")
        loaded_samples = []
        load_sample(
            "Synthetic", self.controller.scan_type, lambda volume, sample: loaded_samples.append((volume, sample))
        )
        wait_until(lambda: loaded_samples)
        volume, sample = loaded_samples[0]
        self.controller.select_volume(volume)
        self._widgets.modelPath.currentPath = ""
        self._widgets.methodBox.currentIndex = 0
        self.controller.refresh()
        return sample

    def check_segmentation(self, expected_labels: np.ndarray, min_dice: Mapping[Structure, float]) -> None:
        self._test.delayDisplay("Segmenting")
        self._widgets.runButton.click()
        self._wait_until_idle()
        case = self.controller.case
        self._test.assertIsNotNone(case.result, self._widgets.messageLabel.text)
        labels = segments.read_labels(case.get_node(LABELS_ROLE), case.grid, case.result.structures)
        for structure, threshold in min_dice.items():
            dice = compute_overlap(labels, expected_labels, [structure.label])["dice"]
            self._test.assertGreater(dice, threshold, structure.name)

    def check_correction(self) -> np.ndarray:
        """Erase some voxels of the LV cavity, which must become wall, and refit. Returns the corrected labels."""
        self._test.delayDisplay("Correcting")
        case = self.controller.case
        labels = case.frame.labels.copy()
        erased_indices = tuple(indices[:ERASED_VOXEL_COUNT] for indices in np.nonzero(labels == LV.label))
        labels[erased_indices] = 0
        edited_frame = replace(case.frame, labels=labels.copy())
        segments.write_labels(case.get_node(LABELS_ROLE), edited_frame, case.grid, case.result.structures)
        wait_until(lambda: case.result.corrected and not self.controller.is_refresh_deferred)
        labels[erased_indices] = LV_WALL.label
        np.testing.assert_array_equal(case.frame.labels, labels)

        self._test.delayDisplay("Refitting to the corrections")
        self._widgets.refitButton.click()
        self._wait_until_idle()
        self._test.assertFalse(case.frame.outdated, self._widgets.messageLabel.text)
        return labels

    def check_export(self, expected_labels: np.ndarray) -> None:
        self._test.delayDisplay("Exporting")
        with TemporaryDirectory() as directory:
            output_directory = Path(directory) / EXPORT_DIRECTORY_NAME
            self.controller.save_result(output_directory, overwrite=False)
            self._wait_until_idle()
            np.testing.assert_array_equal(load(output_directory).frames[0].labels, expected_labels)
        self._test.delayDisplay("Passed")

    def _wait_until_idle(self) -> None:
        wait_until(lambda: self.controller.jobs.is_idle)
