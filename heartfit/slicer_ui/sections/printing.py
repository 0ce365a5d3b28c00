"""Exports of a whole heart: a model for printing, and the images in the cardiac planes."""

from collections.abc import Sequence
from typing import override

import qt
from slicer.i18n import tr as _

from heartfit.errors import InputError
from heartfit.geometry.mesh import Mesh
from heartfit.options import DEFAULT_SMOOTHING_MM
from heartfit.slicer_ui import dialogs
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.scene.nodes import remove_node
from heartfit.slicer_ui.scene.print_preview import PREVIEW_ROLE, show_print_preview
from heartfit.slicer_ui.sections.base import Section, find_unused_directory, parse_typed_number
from heartfit.slicer_ui.widgets import WidgetRegistry
from heartfit.structures import BLOOD_STRUCTURES, Structure
from heartfit.worker.protocol import Task

FILE_FILTER = "Surfaces (*.stl *.obj *.ply *.vtp)"


class PrintingSection(Section):
    """Exports the displayed frame, or end diastole if that frame is not segmented.

    Construct it after the display section, whose refresh shows the surfaces that a preview hides.
    """

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._listed_structures: tuple[Structure, ...] = ()
        self._preview_state: tuple[object, ...] | None = None
        self._dialog_parent = widgets.root
        self._structure_list = widgets.claim("castList")
        self._shell_box = widgets.claim("shellBox")
        self._shell_edit = widgets.claim("shellEdit")
        self._partitions_box = widgets.claim("partitionsBox")
        self._septa_box = widgets.claim("septaBox")
        self._open_ends_box = widgets.claim("openEndsBox")
        self._smoothing_edit = widgets.claim("smoothingEdit")
        self._preview_box = widgets.claim("previewBox")
        self._cast_button = widgets.claim("castButton")
        self._planes_button = widgets.claim("planesButton")
        self._smoothing_edit.text = f"{DEFAULT_SMOOTHING_MM:g}"
        for box in (self._shell_box, self._partitions_box, self._septa_box, self._open_ends_box):
            self.connect_click(box, controller.refresh)
        for edit in (self._shell_edit, self._smoothing_edit):
            self.connect_signal(edit, "editingFinished()", controller.refresh)
        self.connect_signal(self._structure_list, "itemChanged(QListWidgetItem*)", controller.refresh)
        self.connect_click(self._preview_box, self._toggle_preview)
        self.connect_click(self._cast_button, self._save_cast)
        self.connect_click(self._planes_button, self._save_planes)

    @override
    def refresh(self) -> None:
        self._cast_button.enabled = self.jobs.is_idle
        self._planes_button.enabled = self.jobs.is_idle
        self._shell_edit.enabled = self._shell_box.checked
        self._partitions_box.enabled = self._shell_box.checked
        if self.result is not None and self.result.structures != self._listed_structures:
            self._list_structures(self.result.structures)
        self._septa_box.enabled = self._shell_box.checked and self._partitions_box.checked
        self._open_ends_box.enabled = self._shell_box.checked
        if self._preview_state is not None and (
            self.result is None or self._preview_state != self._get_preview_state()
        ):
            self._remove_preview()
        self._preview_box.enabled = self.jobs.is_idle
        self._preview_box.checked = self._preview_state is not None
        for structure in self._listed_structures if self._preview_box.checked else ():
            if model := self.case.get_node(structure.key):
                model.GetDisplayNode().SetVisibility3D(False)

    @override
    def release_nodes(self) -> None:
        super().release_nodes()
        self._remove_preview()

    @property
    def _segmented_frame_index(self) -> int | None:
        """The displayed frame's index; None if that frame is not segmented."""
        return self.case.frame.index if self.case.frame else None

    def _list_structures(self, structures: tuple[Structure, ...]) -> None:
        self._listed_structures = structures
        self._structure_list.clear()
        self._structure_list.addItems([structure.name for structure in structures])
        for row, structure in enumerate(structures):
            check_state = qt.Qt.Checked if structure in BLOOD_STRUCTURES else qt.Qt.Unchecked
            self._structure_list.item(row).setCheckState(check_state)

    def _get_checked_keys(self) -> list[str]:
        return [
            structure.key
            for row, structure in enumerate(self._listed_structures)
            if self._structure_list.item(row).checkState() == qt.Qt.Checked
        ]

    def _get_preview_state(self) -> tuple[object, ...]:
        """Return everything that a preview depends on."""
        boxes = (self._shell_box, self._partitions_box, self._septa_box, self._open_ends_box)
        texts = (self._shell_edit.text, self._smoothing_edit.text)
        return (self.case.frame or self.result, self._get_checked_keys(), texts, [box.checked for box in boxes])

    def _read_cast_options(self) -> dict[str, object]:
        """Return the keywords of `heartfit.cast`."""
        structure_keys = self._get_checked_keys()
        if not structure_keys:
            raise InputError(_("Tick at least one structure."))
        options: dict[str, object] = {
            "structures": structure_keys,
            "smoothing_mm": parse_typed_number(self._smoothing_edit.text) or 0,
        }
        if self._shell_box.checked:
            # An empty field becomes 0, which the task rejects. None would give a solid model.
            options["shell_mm"] = parse_typed_number(self._shell_edit.text) or 0
            options["partitions"] = (self._septa_box.checked or None) if self._partitions_box.checked else False
            options["open_ends"] = self._open_ends_box.checked
        return options

    def _toggle_preview(self) -> None:
        def on_success(value: tuple[Mesh, Sequence[str]]) -> None:
            mesh, warnings = value
            show_print_preview(self.case, mesh)
            self._preview_state = state
            self._show_warnings(_("The 3D view shows the model for printing."), warnings)
            self.controller.refresh()

        if self._preview_state is not None:
            self._remove_preview()
            self.controller.refresh()
            return
        self._preview_box.checked = False
        options = self._read_cast_options()
        self.case.collect_edits()
        state = self._get_preview_state()
        arguments = {"result": self.result, "frame_index": self._segmented_frame_index, **options}
        self.jobs.submit(_("Making the model"), Task.BUILD_CAST, arguments, on_success)

    def _remove_preview(self) -> None:
        if self._preview_state is not None and self.controller.case is not None:
            remove_node(self.case.get_node(PREVIEW_ROLE))
        self._preview_state = None

    def _show_warnings(self, message: str, warnings: Sequence[str]) -> None:
        self.jobs.show_message("\n⚠ ".join([message, *warnings]))

    def _save_cast(self) -> None:
        def on_success(warnings: Sequence[str]) -> None:
            self._show_warnings(_("Saved to {path}").format(path=path), warnings)

        options = self._read_cast_options()
        selected_path = dialogs.ask_output_file(self._dialog_parent, _("Save the model"), "heart.stl", FILE_FILTER)
        if selected_path is None:
            return
        path = selected_path if selected_path.suffix else selected_path.with_name(f"{selected_path.name}.stl")
        self.case.collect_edits()
        arguments = {
            "result": self.result,
            "path": path,
            # The dialog has confirmed overwriting, but only for the name that the user typed.
            "overwrite": path == selected_path,
            "frame_index": self._segmented_frame_index,
            **options,
        }
        self.jobs.submit(_("Making the model"), Task.SAVE_CAST, arguments, on_success)

    def _save_planes(self) -> None:
        def on_success(_value: None) -> None:
            self.jobs.show_message(_("Saved to {path}").format(path=output_directory))

        if directory := dialogs.ask_directory(self._dialog_parent, _("Export the cardiac planes to a folder")):
            output_directory = find_unused_directory(directory, "planes")
            arguments = {"directory": output_directory, "frame_index": self._segmented_frame_index}
            self.controller.submit_result_job(_("Saving"), Task.SAVE_PLANES, arguments, on_success)
