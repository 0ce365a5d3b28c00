"""The vessels, annuli and ostia of a whole heart: the user jumps to one, and drags or redraws its line or curve."""

from typing import override

import numpy as np
from slicer.i18n import tr as _
from vtkmodules.vtkCommonCore import vtkCommand

from heartfit.api.cross_sections import LINE_POINT_COUNT, with_cross_section
from heartfit.measurement.cross_sections import CrossSection, CrossSections, compute_cross_sections
from heartfit.measurement.sites import SITE_DEFINITIONS, get_site_title
from heartfit.report.cross_sections import format_section_values
from heartfit.result.adjustments import Site
from heartfit.result.result import Result
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.scene import cross_sections, points
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry
from heartfit.slicer_ui.worker_client.background import create_single_shot_timer

POSITION_TOLERANCE_MM = 1e-3


class CrossSectionSection(Section):
    """Shows the selected site's markup in the frame that is reported, and stores each change of it in the result."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._listed_result: Result | None = None
        self._sections = CrossSections({}, {})
        self._sites: list[Site | None] = [None]
        self._site: Site | None = None
        self._node: Node | None = None
        self._is_node_current = False
        self._is_drawing = False
        self._group = widgets.claim("crossSectionGroup")
        self._site_box = widgets.claim("siteBox")
        self._draw_button = widgets.claim("drawSiteButton")
        self._reset_button = widgets.claim("resetSiteButton")
        # The points cannot be replaced while Slicer is still handling the click.
        self._edit_timer = create_single_shot_timer(lambda: controller.run_action(self._store_points))
        self.connect_signal(self._site_box, "activated(int)", self._select_site)
        self.connect_click(self._draw_button, self._toggle_drawing)
        self.connect_click(self._reset_button, self._reset_site)

    @override
    def refresh(self) -> None:
        result = self.result
        if result is not self._listed_result:
            self._list_sites(result)
        self._group.visible = len(self._sites) > 1
        self._group.enabled = self.jobs.is_idle
        self._site_box.currentIndex = self._sites.index(self._site)
        if result is None:
            return
        self._update_markup(result)
        self._draw_button.enabled = self._node is not None
        self._draw_button.checked = self._is_drawing
        self._reset_button.enabled = bool(self._section and self._section.is_adjusted)

    @override
    def release_nodes(self) -> None:
        super().release_nodes()
        self._edit_timer.stop()
        self._cancel_drawing()
        self._site = self._node = None
        if self.controller.case is not None:
            # Without this section, a change of the markup would not reach the result.
            cross_sections.show_only_markup(self.case, None)

    @property
    def _section(self) -> CrossSection | None:
        return self._sections.measured.get(self._site) if self._site else None

    def _list_sites(self, result: Result | None) -> None:
        self._listed_result = result
        self._is_node_current = False
        self._sections = compute_cross_sections(result) if result else CrossSections({}, {})
        texts = {site: format_section_values(section) for site, section in self._sections.measured.items()}
        texts |= dict.fromkeys(self._sections.withheld, _("not measured"))
        sites = [site for site in Site if site in texts]
        self._sites = [None, *sites]
        if self._site not in self._sites:
            self._site = None
        self._site_box.clear()
        items = [f"{get_site_title(site)}: {texts[site]}" for site in sites]
        self._site_box.addItems([_("Go to a vessel, annulus or ostium..."), *items])

    def _update_markup(self, result: Result) -> None:
        site = self._site if self.case.frame is result.get_frame_or_ed() else None
        node = cross_sections.ensure_markup(self.case, site) if site else None
        if node is not self._node or not self.jobs.is_idle:
            self._cancel_drawing()
        if site and node and not self._is_drawing and not (node is self._node and self._is_node_current):
            cross_sections.write_markup(node, site, self._section)
            self._is_node_current = True
        self._node = node
        if node is not None:
            node.SetLocked(not self.jobs.is_idle)
        cross_sections.show_only_markup(self.case, node)
        self.observe_node(node, points.CHANGE_EVENTS, self._on_markup_modified)
        interaction_node = points.get_interaction_node() if self._is_drawing else None
        self.observe_node(interaction_node, (vtkCommand.ModifiedEvent,), self._on_mouse_mode_modified)

    def _select_site(self) -> None:
        self._cancel_drawing()
        self._site = self._sites[self._site_box.currentIndex]
        self._is_node_current = False
        self.jobs.clear_message()
        if self._site is None or self.result is None:
            return
        if self.case.cine:
            self.case.cine.select_frame(self.result.get_frame_or_ed().index)
        if self._section:
            self.controller.standard_views_requested.emit()
            cross_sections.show_cross_section(self.case.volume, self._section)
        else:
            message = _("Not measured: {reason}. If the image shows it, press Draw.")
            self.jobs.show_message(message.format(reason=self._sections.withheld[self._site].description))

    def _toggle_drawing(self) -> None:
        if self._is_drawing:
            points.stop_placing(self._node)
        elif self._site and self._node is not None:
            self._is_drawing = True
            cross_sections.write_markup(self._node, self._site, None)
            points.start_placing(self._node, persistent=True)
            if SITE_DEFINITIONS[self._site].is_line:
                self.jobs.show_message(_("Click the two ends of the diameter."))
            else:
                self.jobs.show_message(_("Click around the lumen, and then press Draw again."))

    def _cancel_drawing(self) -> None:
        if self._is_drawing:
            self._is_drawing = self._is_node_current = False
            points.stop_placing(self._node)

    def _on_markup_modified(self, *_event: object) -> None:
        if not self.controller.is_refreshing:
            self._edit_timer.start(0)

    def _on_mouse_mode_modified(self, *_event: object) -> None:
        """Separate from `_on_markup_modified`, since observers are removed by method."""
        self._edit_timer.start(0)

    def _store_points(self) -> None:
        """Store the markup's points if they have changed. If they are refused, the markup is restored."""
        if self._site is None or self._node is None or not self._is_node_current:
            return
        positions = points.read_points(self._node)
        if self._is_drawing:
            is_complete = SITE_DEFINITIONS[self._site].is_line and len(positions) == LINE_POINT_COUNT
            if points.is_placing(self._node) and not is_complete:
                return
            self._cancel_drawing()
            self.jobs.clear_message()
        section = self._section
        if section and len(positions) == len(section.points):
            is_unchanged = np.allclose(positions, section.points, rtol=0, atol=POSITION_TOLERANCE_MM)
            if is_unchanged:
                return
        self._is_node_current = False
        if len(positions):
            self._replace_points(positions)

    def _reset_site(self) -> None:
        self._cancel_drawing()
        self._replace_points(None)

    def _replace_points(self, positions: np.ndarray | None) -> None:
        if self._site and (result := self.controller.commit_edits()):
            self.case.update_result(with_cross_section(result, self._site, positions))
            self.jobs.clear_message()
