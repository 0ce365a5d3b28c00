"""The optional point or box that tells the whole-heart pipeline where the heart is."""

import slicer
from slicer.i18n import tr as _

from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.scene import nodes, points
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry


class MarkerSection(Section):
    """Stores the selected marker with its case, so that it never applies to another patient's scan."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._selector = widgets.claim("markerSelector")
        self._selector.setMRMLScene(slicer.mrmlScene)
        self.connect_signal(self._selector, "currentNodeChanged(vtkMRMLNode*)", self._store_marker)
        self.connect_click(widgets.claim("pointButton"), lambda: self._place_marker(points.POINT_LIST_CLASS))
        self.connect_click(widgets.claim("regionButton"), lambda: self._place_marker(points.ROI_CLASS))
        controller.presentation_requested.connect(self._show_marker)

    def _show_marker(self) -> None:
        self._selector.setCurrentNode(self.case.marker)

    def _store_marker(self) -> None:
        if self.controller.case is not None:
            self.case.marker = self._selector.currentNode()

    def _place_marker(self, class_name: str) -> None:
        marker = nodes.add_node(class_name, _("Heart"))
        marker.CreateDefaultDisplayNodes()
        self._selector.setCurrentNode(marker)
        points.start_placing(marker)
