"""The option to show a whole heart's mesh, rings and landmarks in place of its surfaces."""

from typing import override

from heartfit.geometry.heart_mesh import HeartMesh
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.scene.heart_mesh import show_heart_mesh
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry


class HeartMeshSection(Section):
    """Follows the displayed frame. Construct it after the display section, whose refresh shows the surfaces."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._displayed_heart: HeartMesh | None = None
        self._mesh_box = widgets.claim("meshBox")
        self.connect_click(self._mesh_box, controller.refresh)

    @override
    def refresh(self) -> None:
        result = self.result
        if result is None:
            self._hide_mesh()
            return
        frame = self.case.frame
        self._mesh_box.enabled = bool(frame and frame.heart)
        heart = frame.heart if frame and self._mesh_box.checked else None
        if heart is not self._displayed_heart:
            self._displayed_heart = heart
            show_heart_mesh(self.case, heart)
        for structure in result.structures if heart else ():
            if model := self.case.get_node(structure.key):
                model.GetDisplayNode().SetVisibility3D(False)

    @override
    def release_nodes(self) -> None:
        super().release_nodes()
        # Without this section, the mesh would not follow the cine's frame.
        self._hide_mesh()

    def _hide_mesh(self) -> None:
        if self._displayed_heart is not None and self.controller.case is not None:
            show_heart_mesh(self.case, None)
        self._displayed_heart = None
