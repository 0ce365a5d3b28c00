"""The panel of the WholeHeartSeg module."""

from collections.abc import Mapping
from enum import StrEnum
from typing import ClassVar, override

from slicer.i18n import tr as _

from heartfit.options import WholeHeartMethod
from heartfit.slicer_ui.messages import get_method_title
from heartfit.slicer_ui.panels.base import Panel
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.sections.cross_sections import CrossSectionSection
from heartfit.slicer_ui.sections.displays import WholeHeartDisplaySection
from heartfit.slicer_ui.sections.heart_mesh import HeartMeshSection
from heartfit.slicer_ui.sections.marker import MarkerSection
from heartfit.slicer_ui.sections.printing import PrintingSection
from heartfit.slicer_ui.sections.relabeling import RelabelingSection
from heartfit.slicer_ui.sections.run import RunSection
from heartfit.slicer_ui.sections.structures import StructureListSection
from heartfit.slicer_ui.widgets import Slot, WidgetRegistry


class WholeHeartPanel(Panel):
    """Adds the heart's marker, the cardiac planes, the mesh, the cross sections and the exports for printing."""

    section_forms: ClassVar[Mapping[str, Slot]] = {
        "marker": Slot.ADVANCED,
        "planes": Slot.REVIEW,
        "heart_mesh": Slot.REVIEW,
        "structures": Slot.REVIEW,
        "relabeling": Slot.CORRECT,
        "editing": Slot.CORRECT,
        "cross_sections": Slot.VALUES,
        "printing": Slot.FINISH,
    }

    @override
    def create_sections(self, widgets: WidgetRegistry) -> list[Section]:
        titles = {
            WholeHeartMethod.NETWORK: _("Network (most accurate)"),
            WholeHeartMethod.MESH: _("Deformable mesh (fastest)"),
        }
        method_titles: dict[StrEnum, str] = {
            method: titles.get(method, get_method_title(method)) for method in WholeHeartMethod
        }
        model_tooltip = _(
            "A model folder, or your own atlas folder of NAME_image and NAME_label files. Empty for the shipped model."
        )
        return [
            MarkerSection(self.controller, widgets),
            WholeHeartDisplaySection(self.controller, widgets),
            HeartMeshSection(self.controller, widgets),
            CrossSectionSection(self.controller, widgets),
            StructureListSection(self.controller, widgets),
            RelabelingSection(self.controller, widgets),
            PrintingSection(self.controller, widgets),
            RunSection(self.controller, widgets, method_titles, model_tooltip),
        ]
