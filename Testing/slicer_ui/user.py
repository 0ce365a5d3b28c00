"""Operates a module's panel and the views as a user would."""

from xml.etree import ElementTree

import numpy as np
import slicer
from PySide6 import QtCore, QtGui, QtTest

from heartfit.geometry.reorientation import reorient_to_grid
from heartfit.slicer_ui.scene import copies, segments, space, views, volumes
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.slicer_ui.self_tests import wait_until
from Testing.slicer_ui.host import qt

PRESS_EVENT = "LeftButtonPressEvent"
RELEASE_EVENT = "LeftButtonReleaseEvent"
# A finished job can schedule a refresh that starts another.
EVENT_LOOP_PASS_COUNT = 3


class User:
    """Enters the module `module_name`. Widgets are addressed by their names in the .ui files."""

    def __init__(self, host, module_name):
        self.host = host
        self.module_name = module_name
        self._editor = None
        self._indexed_panel = None
        self._widgets = None
        host.select_module(module_name)
        self.wait_until_idle()

    @property
    def panel(self):
        return self.host.get_module_widget(self.module_name).panel

    @property
    def controller(self):
        return self.panel.controller

    @property
    def case(self):
        return self.controller.case

    @property
    def message(self):
        return self.get_widget("messageLabel").text()

    @property
    def widgets(self):
        """The panel's widgets as PythonQt presents them. A reload of the module replaces them."""
        if self._indexed_panel is not self.panel:
            self._indexed_panel = self.panel
            self._widgets = slicer.util.childWidgetVariables(self.panel.widget)
        return self._widgets

    @property
    def editor(self):
        """The logic behind Slicer's Segment Editor, with its undo history."""
        if self._editor is None:
            self._editor = slicer.vtkSlicerSegmentEditorLogic()
            self._editor.SetMRMLScene(slicer.mrmlScene)
            self._editor.SetSegmentEditorNode(segments.ensure_editor_node("Test"))
        self._editor.SetSegmentationNode(self.case.get_node(LABELS_ROLE))
        self._editor.SetSourceVolumeNode(self.case.volume)
        return self._editor

    def get_widget(self, name):
        """Return the PySide widget."""
        return getattr(self.widgets, name).native

    def reveal_widget(self, name):
        """Select the tab that contains a widget, if any does, and return the PySide widget."""
        widget = self.get_widget(name)
        tab_widget = self.get_widget("tabWidget")
        for index in range(tab_widget.count()):
            if tab_widget.widget(index).isAncestorOf(widget) and tab_widget.isTabEnabled(index):
                tab_widget.setCurrentIndex(index)
        return widget

    def wait_until_idle(self):
        for _ in range(EVENT_LOOP_PASS_COUNT):
            slicer.app.processEvents()
            wait_until(lambda: self.controller.jobs.is_idle and not self.controller.is_refresh_deferred)

    def click(self, name, *answers, wait=True):
        """Click a button. `answers` are given to the dialogs that it opens."""
        slicer.app.processEvents()
        button = self.reveal_widget(name)
        assert button.isEnabled() and button.isVisible(), f"{name} cannot be clicked"
        qt.answers.extend(answers)
        button.click()
        if wait:
            self.wait_until_idle()

    def click_row(self, name, row):
        list_widget = self.reveal_widget(name)
        position = list_widget.visualItemRect(list_widget.item(row)).center()
        QtTest.QTest.mouseClick(list_widget.viewport(), QtCore.Qt.MouseButton.LeftButton, pos=position)
        self.wait_until_idle()

    def get_row_texts(self, name):
        list_widget = self.get_widget(name)
        return [list_widget.item(row).text() for row in range(list_widget.count())]

    def select_item(self, name, index):
        self.get_widget(name).setCurrentIndex(index)
        self.get_widget(name).activated.emit(index)
        self.wait_until_idle()

    def type_text(self, name, text):
        self.get_widget(name).clear()
        QtTest.QTest.keyClicks(self.get_widget(name), f"{text}\r")
        self.wait_until_idle()

    def press_key(self, key, focus_name="tabWidget"):
        """Press a key, such as "Right", while the widget `focus_name` has the keyboard focus."""
        widget = self.reveal_widget(focus_name)
        widget.activateWindow()
        widget.setFocus()
        slicer.app.processEvents()
        QtTest.QTest.keyClick(widget, QtGui.QKeySequence(key)[0].key())
        self.wait_until_idle()

    def read_summary(self):
        """Return the nonempty cells of the summary table as plain text, by the first word of their row."""
        table = ElementTree.fromstring(self.get_widget("summaryLabel").text())
        rows = [[text for cell in row if (text := "".join(cell.itertext()))] for row in table]
        return {row[0].split()[0]: row[1:] for row in rows}

    def expand_group(self, name):
        getattr(self.widgets, name).collapsed = False
        self.wait_until_idle()

    def read_measurements(self):
        """Return the displayed table's values by name."""
        model = self.get_widget("measurementsTable").model()
        return {
            model.item(row, 0).text(): float(model.item(row, 1).text().split()[0]) for row in range(model.rowCount())
        }

    def select_volume(self, volume):
        self.widgets.volumeSelector.setCurrentNode(volume)
        self.wait_until_idle()

    def load_scan(self, scan, result=None, name="Scan"):
        """Add and select a scan, and return its volume. A `result` is stored as if it had just been computed."""
        volume = volumes.add_scan(scan, name)
        self.select_volume(volume)
        if result is not None:
            self.show_result(result)
        return volume

    def show_result(self, result):
        self.controller.run_action(lambda: self.controller.logic.replace_result(self.case, result))
        self.wait_until_idle()

    def save_and_reopen_scene(self, path):
        assert slicer.mrmlScene.WriteToMRB(str(path))
        self.open_scene(path)

    def open_scene(self, path):
        slicer.mrmlScene.Clear()
        self.wait_until_idle()
        assert self.case is None
        views.get_slice_node().SetSliceOffset(500)
        assert self.host.core.io_manager.load_scene(path)
        self.wait_until_idle()

    def scroll_to(self, point):
        views.jump_to_point(self.case.volume, point)
        self.wait_until_idle()

    def click_at(self, point, wait=True):
        """Click in the red view, at an LPS point of the scan."""
        views.jump_to_point(self.case.volume, point)
        self.host.layout.send_mouse_events("Red", space.to_world(self.case.volume, point), PRESS_EVENT, RELEASE_EVENT)
        if wait:
            self.wait_until_idle()

    def drag(self, start, end, release=True):
        """Drag in the red view, between two LPS points of the scan."""
        self.scroll_to(start)
        self.host.layout.render_view("Red")
        start_ras, end_ras = space.to_world(self.case.volume, np.array([start, end]))
        final_events = [RELEASE_EVENT] if release else []
        self.host.layout.send_mouse_events("Red", start_ras, PRESS_EVENT)
        self.host.layout.send_mouse_events("Red", (start_ras + end_ras) / 2)
        self.host.layout.send_mouse_events("Red", end_ras, *final_events)
        self.wait_until_idle()

    def read_labels(self):
        """Return the displayed segmentation on the case's grid."""
        labels = export_labels(self.case.get_node(LABELS_ROLE), self.case.volume, self.case.result.structures)
        return reorient_to_grid(labels, volumes.get_volume_grid(self.case.volume), self.case.grid)

    def erase_slice(self, structure):
        """Erase a structure in the slice where it is largest, and return the erased mask."""
        mask = self.case.frame.labels == structure.label
        erased = mask & (np.indices(mask.shape)[0] == mask.sum(axis=(1, 2)).argmax())
        self.paint(structure, erased, erase=True)
        return erased

    def paint(self, structure, mask, erase=False, wait=True):
        """Apply one brush stroke that covers `mask`, on the case's grid."""
        mask_volume = volumes.set_voxels(slicer.vtkMRMLScalarVolumeNode(), mask.astype(np.uint8), self.case.grid)
        brush = slicer.vtkOrientedImageData()
        brush.ShallowCopy(mask_volume.GetImageData())
        brush.SetImageToWorldMatrix(space.build_ijk_to_ras(self.case.grid))
        editor = self.editor
        editor.SaveStateForUndo()
        mode = editor.ModificationModeRemove if erase else editor.ModificationModeAdd
        editor.ModifySegmentByLabelmap(self.case.get_node(LABELS_ROLE), structure.key, brush, mode, False, False)
        if wait:
            self.wait_until_idle()


def add_segmentable_copy(volume):
    copy = copies.VolumeCopy(volume)
    return copy.add_to_scene(copy.build_scan())


def export_labels(segmentation_node, volume, structures):
    """Return a segmentation's label values on the volume's grid, as Slicer's own export reads them."""
    label_node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLLabelMapVolumeNode")
    keys = [structure.key for structure in structures]
    logic = slicer.vtkSlicerSegmentationsModuleLogic
    assert logic.ExportSegmentsToLabelmapNode(segmentation_node, keys, label_node, volume)
    label_values = np.array([0, *(structure.label for structure in structures)], np.uint8)
    labels = label_values[slicer.util.arrayFromVolume(label_node)]
    slicer.mrmlScene.RemoveNode(label_node)
    return labels
