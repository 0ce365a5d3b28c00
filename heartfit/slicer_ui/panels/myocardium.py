"""The panel of the MedialMyocardium module."""

from collections.abc import Mapping
from enum import StrEnum
from typing import ClassVar, override

from slicer.i18n import tr as _

from heartfit.options import BaseConvention, MyocardiumMethod, PapillaryConvention
from heartfit.slicer_ui.messages import get_method_title
from heartfit.slicer_ui.panels.base import Panel
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.sections.choice import ChoiceSection
from heartfit.slicer_ui.sections.contours import ContourSection
from heartfit.slicer_ui.sections.corrections import CorrectionSection
from heartfit.slicer_ui.sections.displays import ShortAxisDisplaySection
from heartfit.slicer_ui.sections.hinges import HingeSection
from heartfit.slicer_ui.sections.landmarks import LandmarkSection
from heartfit.slicer_ui.sections.questions import QuestionSection
from heartfit.slicer_ui.sections.run import RunSection
from heartfit.slicer_ui.widgets import Slot, WidgetRegistry


class MyocardiumPanel(Panel):
    """Adds the landmarks, the quick corrections and the short-axis layouts."""

    section_forms: ClassVar[Mapping[str, Slot]] = {
        "landmarks": Slot.SETUP,
        "conventions": Slot.ADVANCED,
        "questions": Slot.QUESTIONS,
        "corrections": Slot.CORRECT,
        "editing": Slot.CORRECT,
    }
    preloaded_modules = (*Panel.preloaded_modules, "heartfit.myocardium.pipeline")

    @override
    def create_sections(self, widgets: WidgetRegistry) -> list[Section]:
        method_titles: dict[StrEnum, str] = {method: get_method_title(method) for method in MyocardiumMethod}
        model_tooltip = _('A folder made by "heartfit train myocardium". Empty for the shipped model.')
        base_titles: dict[StrEnum | None, str] = {
            None: _("Automatic (valve plane in a full cine)"),
            BaseConvention.SLICES: _("Whole slices"),
            BaseConvention.PLANE: _("Valve plane"),
        }
        papillary_titles: dict[StrEnum | None, str] = {
            None: _("Count as cavity"),
            PapillaryConvention.MASS: _("Count as mass"),
        }
        return [
            ChoiceSection(self.controller, widgets, "base", base_titles),
            ChoiceSection(self.controller, widgets, "papillary", papillary_titles),
            LandmarkSection(self.controller, widgets, self.get_resource_path),
            ShortAxisDisplaySection(self.controller, widgets),
            QuestionSection(self.controller, widgets),
            CorrectionSection(self.controller, widgets),
            ContourSection(self.controller, widgets),
            HingeSection(self.controller, widgets),
            # After the landmarks, since its refresh reads the controller's `has_valid_markups`.
            RunSection(self.controller, widgets, method_titles, model_tooltip),
        ]
