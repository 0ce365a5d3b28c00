"""The list that hides and shows the structures of a whole heart."""

from typing import override

import qt

from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.scene import segments
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry
from heartfit.structures import Structure


class StructureListSection(Section):
    """Mirrors the visibility of the segments, which their surfaces follow. Hiding changes no value."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._listed_structures: tuple[Structure, ...] = ()
        self._structure_list = widgets.claim("structureList")
        self.connect_signal(self._structure_list, "itemChanged(QListWidgetItem*)", self._apply_visibility)

    @override
    def refresh(self) -> None:
        if self.result is None:
            return
        if self.result.structures != self._listed_structures:
            self._list_structures(self.result.structures)
        hidden_keys = segments.get_hidden_segment_ids(self.case.get_node(LABELS_ROLE))
        for row, structure in enumerate(self._listed_structures):
            check_state = qt.Qt.Unchecked if structure.key in hidden_keys else qt.Qt.Checked
            self._structure_list.item(row).setCheckState(check_state)

    def _list_structures(self, structures: tuple[Structure, ...]) -> None:
        self._listed_structures = structures
        self._structure_list.clear()
        self._structure_list.addItems([structure.name for structure in structures])
        for row, structure in enumerate(structures):
            self._structure_list.item(row).setData(qt.Qt.DecorationRole, qt.QColor(*structure.color))

    def _apply_visibility(self) -> None:
        display_node = self.case.get_node(LABELS_ROLE).GetDisplayNode()
        for row, structure in enumerate(self._listed_structures):
            is_checked = self._structure_list.item(row).checkState() == qt.Qt.Checked
            display_node.SetSegmentVisibility(structure.key, is_checked)
