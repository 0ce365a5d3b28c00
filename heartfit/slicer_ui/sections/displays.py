"""What the views show of a result: their layout, the overlays and the wall thickness."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import override

import slicer
from slicer.i18n import tr as _
from vtkmodules.vtkCommonCore import vtkCommand

from heartfit.errors import InputError
from heartfit.measurement.planes import PLANE_NAMES, compute_cardiac_planes
from heartfit.options import ScanType
from heartfit.result.frame import Frame
from heartfit.result.long_axis import LongAxisView
from heartfit.result.result import Result
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.scene import function, layouts, long_axis, slice_line, valve_planes, views, volumes
from heartfit.slicer_ui.scene.drawing import LABELS_ROLE, DisplayOptions
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry
from heartfit.worker.protocol import Task

type LayoutFunction = Callable[[Frame], None]

PLANE_BUTTON_NAMES = ("shortAxisButton", "twoChamberButton", "threeChamberButton", "fourChamberButton")


class DisplaySection(Section):
    """The display options that both modules have.

    Args:
        extra_layouts: The module's own layouts: the function that shows each, by its title.
    """

    def __init__(
        self, controller: CaseController, widgets: WidgetRegistry, extra_layouts: Mapping[str, LayoutFunction]
    ) -> None:
        super().__init__(controller)
        self._plotted_result: Result | None = None
        self._caliper_state: tuple[Frame | None, bool] | None = None
        self._group = widgets.claim("displayBox")
        self._layout_box = widgets.claim("layoutBox")
        self._labels_box = widgets.claim("labelsBox")
        self._outlines_box = widgets.claim("outlinesBox")
        self._thickness_box = widgets.claim("thicknessBox")
        layouts_by_title: dict[str, LayoutFunction] = {
            _("Four views"): self._show_four_views,
            _("Bullseye and curves"): self._show_cardiac_function,
            **extra_layouts,
        }
        self._layout_functions = list(layouts_by_title.values())
        self._layout_box.addItems(list(layouts_by_title))
        self.connect_signal(self._layout_box, "activated(int)", self._apply_layout)
        self.connect_click(self._labels_box, controller.refresh)
        self.connect_click(self._outlines_box, controller.refresh)
        self.connect_key(self._outlines_box, "C", self._outlines_box.click)
        self.connect_click(self._thickness_box, self._toggle_thickness)
        controller.presentation_requested.connect(self._apply_layout)
        controller.standard_views_requested.connect(self._ensure_main_view)

    @override
    def refresh(self) -> None:
        result = self.result
        self._group.visible = result is not None
        labels_node = self.case.get_node(LABELS_ROLE) if result else None
        self.observe_node(labels_node, (slicer.vtkMRMLDisplayableNode.DisplayModifiedEvent,), self.on_node_modified)
        if result is None:
            return
        case = self.case
        case.apply_display_options(self._build_display_options(self._get_cross_view_names()))
        if self._selected_layout == self._show_cardiac_function and result is not self._plotted_result:
            self._plotted_result = result
            function.show_cardiac_function(case, result)
        is_caliper_visible = self._thickness_box.checked and not (case.cine and case.cine.is_playing)
        if (case.frame, is_caliper_visible) != self._caliper_state:
            self._caliper_state = (case.frame, is_caliper_visible)
            function.show_caliper(case, is_caliper_visible)

    @override
    def release_nodes(self) -> None:
        super().release_nodes()
        self._plotted_result = None
        self._caliper_state = None
        if self.controller.case is not None:
            # Without this section, the caliper would not follow the cine's frame.
            function.show_caliper(self.case, visible=False)
            # Other modules paint the labels in any view.
            self.case.apply_display_options(self._build_display_options(()))

    @property
    def _selected_layout(self) -> LayoutFunction:
        return self._layout_functions[self._layout_box.currentIndex]

    @property
    def _has_thickness(self) -> bool:
        return self.result is not None and any(frame.medial for frame in self.result.frames)

    def _get_cross_view_names(self) -> tuple[str, ...]:
        """Return the views of the selected layout that cut across a stack of slices."""
        return ()

    def _build_display_options(self, cross_view_names: tuple[str, ...]) -> DisplayOptions:
        return DisplayOptions(
            labels=self._labels_box.checked,
            outlines=self._outlines_box.checked,
            thickness=self._thickness_box.checked and self._has_thickness,
            cross_view_names=cross_view_names,
        )

    def _apply_layout(self) -> None:
        self._plotted_result = None
        if self.result is None:
            self._show_four_views()
            return
        try:
            self._selected_layout(self.case.frame or self.result.frames[0])
        except InputError as error:
            self._reset_layout()
            self.jobs.show_message(str(error))

    def _reset_layout(self) -> None:
        self._layout_box.currentIndex = 0
        self._show_four_views()

    def _ensure_main_view(self) -> None:
        main_view = views.get_slice_node()
        if main_view is not None and not main_view.IsMappedInLayout():
            self._reset_layout()

    def _toggle_thickness(self) -> None:
        caliper_center = function.show_caliper(self.case, self._thickness_box.checked)
        if caliper_center is not None:
            views.jump_to_point(self.case.volume, caliper_center)

    def _center_views(self) -> None:
        """Center the four standard views on the heart, or on the scan if there is no result."""
        case = self.case
        if case.result:
            views.show_heart(case.volume, case.grid, case.frame or case.result.frames[0])
        else:
            views.show_scan(case.volume, case.grid, as_stack=self.controller.scan_type is ScanType.STACK)

    def _show_four_views(self, _frame: Frame | None = None) -> None:
        layouts.set_layout(layouts.FOUR_UP_LAYOUT)
        self._center_views()

    def _show_cardiac_function(self, _frame: Frame) -> None:
        layouts.set_layout(layouts.FUNCTION_LAYOUT)
        self._center_views()


class ShortAxisDisplaySection(DisplaySection):
    """Adds the layouts with all slices and with the long-axis cines, the slice line, basal fractions and hinges."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        extra_layouts = {_("All slices"): self._show_all_slices, _("Long-axis cines"): self._show_long_axis}
        super().__init__(controller, widgets, extra_layouts)
        self._annotated_frame: Frame | None = None
        self._written_views: tuple[LongAxisView, ...] = ()
        self._hinge_state: object = None
        self._slice_line_state: object = None
        controller.long_axis_requested.connect(self._select_long_axis_layout)

    @override
    def refresh(self) -> None:
        super().refresh()
        if (result := self.result) is None:
            return
        case = self.case
        self.observe_node(views.get_slice_node(), (vtkCommand.ModifiedEvent,), self._on_main_view_modified)
        self._show_slice_line()
        is_playing = bool(case.cine and case.cine.is_playing)
        shows_views = self._selected_layout == self._show_long_axis
        # In a long-axis view, the fractions would cover the valves.
        frame = case.frame if self._outlines_box.checked and not (is_playing or shows_views) else None
        if frame is not self._annotated_frame:
            self._annotated_frame = frame
            valve_planes.show_fractions(case, frame, result.grid)
        if shows_views:
            self._write_views(result)
            long_axis.show_contours(result.long_axis_views, self._outlines_box.checked)
        hinge_state = (result.long_axis_views, case.frame_index, shows_views)
        if hinge_state != self._hinge_state:
            self._hinge_state = hinge_state
            long_axis.show_hinges(case, result.long_axis_views, shows_views)

    @override
    def release_nodes(self) -> None:
        super().release_nodes()
        self._annotated_frame = None
        self._written_views = ()
        self._hinge_state = None
        self._slice_line_state = None
        if (result := self.result) is not None:
            # Without this section, they would not follow the cine's frame.
            valve_planes.show_fractions(self.case, None, result.grid)
            long_axis.show_hinges(self.case, result.long_axis_views, visible=False)
            slice_line.show_slice_line(self.case, ())

    @override
    def _get_cross_view_names(self) -> tuple[str, ...]:
        if self._selected_layout == self._show_long_axis:
            return tuple(layouts.get_grid_view_names(views.LONG_AXIS_VIEW_COUNT))
        return views.SIDE_VIEWS

    def _show_slice_line(self) -> None:
        main_view = views.get_slice_node()
        view_names = self._get_cross_view_names() if self._outlines_box.checked else ()
        state = (view_names, main_view and main_view.GetMTime())
        if state != self._slice_line_state:
            self._slice_line_state = state
            slice_line.show_slice_line(self.case, view_names)

    def _on_main_view_modified(self, *_event: object) -> None:
        """Separate from `on_node_modified`, since each method observes one node."""
        self.controller.schedule_refresh()

    def _write_views(self, result: Result) -> None:
        if result.long_axis_views and result.long_axis_views != self._written_views:
            self._written_views = result.long_axis_views
            long_axis.write_views(self.case, result.long_axis_views)

    def _select_long_axis_layout(self) -> None:
        """Keep the user's zoom if the layout is already displayed."""
        if self._selected_layout != self._show_long_axis or not layouts.is_displayed(layouts.LONG_AXIS_LAYOUT):
            self._layout_box.currentIndex = self._layout_functions.index(self._show_long_axis)
            self._apply_layout()
            # This adds the hinges' point lists. Later, each would become the active list and end a placement.
            self.controller.refresh()

    def _show_all_slices(self, frame: Frame) -> None:
        self._center_views()
        views.show_all_slices(self.case.volume, self.case.grid, frame)

    def _show_long_axis(self, frame: Frame) -> None:
        """Show the result's labeled views if it has any, and otherwise the cines as they were scanned."""
        labeled_views = self.result.long_axis_views if self.result else ()
        long_axis_volumes = [] if labeled_views else volumes.get_long_axis_volumes(self.case.volume)
        if not (labeled_views or long_axis_volumes):
            raise InputError(_("This scan has no long-axis cines. Load DICOM takes them from the study's folder."))
        layouts.set_layout(layouts.LONG_AXIS_LAYOUT)
        self._center_views()
        views.show_long_axis(self.case.volume, self.case.grid, frame, long_axis_volumes)
        if labeled_views:
            self._written_views = labeled_views
            long_axis.write_views(self.case, labeled_views)
            long_axis.position_views(self.case, labeled_views)


class WholeHeartDisplaySection(DisplaySection):
    """Adds the cardiac planes, and measures wall thickness when it is first requested."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller, widgets, {_("All four planes"): self._show_all_planes})
        for plane_name, button_name in zip(PLANE_NAMES, PLANE_BUTTON_NAMES, strict=True):
            self.connect_click(widgets.claim(button_name), partial(self._show_plane, plane_name))
        self._thickness_box.text = _("Thickness (non-commercial)")
        self._thickness_box.toolTip = _(
            "Measure the LV wall's thickness, and show it. This fits the medial model, "
            "whose licence (CC BY-NC-SA 4.0) allows only non-commercial use."
        )

    @override
    def refresh(self) -> None:
        self._thickness_box.enabled = self.jobs.is_idle
        if self.jobs.is_idle and not self._has_thickness:
            self._thickness_box.checked = False
        super().refresh()

    @override
    def _toggle_thickness(self) -> None:
        self.case.collect_edits()
        if self._thickness_box.checked and not self._has_thickness:
            on_success = partial(self._apply_thickness, self.result)
            self.jobs.submit(_("Measuring the wall"), Task.MEASURE_WALL_THICKNESS, {"result": self.result}, on_success)
        else:
            super()._toggle_thickness()

    def _apply_thickness(self, submitted_result: Result | None, measured_result: Result) -> None:
        self.case.collect_edits()
        result = self.result
        if result is None or submitted_result is None or result.frames != submitted_result.frames:
            raise InputError(_("The labels were edited meanwhile. Refit to corrections, and tick Thickness again."))
        acceptance = result.acceptance if measured_result.acceptance else None
        result = replace(result, frames=measured_result.frames, models=measured_result.models, acceptance=acceptance)
        self.case.update_result(result)
        self.jobs.show_message(_("Licence of the model: {license}.").format(license=result.license_text))
        super()._toggle_thickness()

    def _show_plane(self, plane_name: str) -> None:
        if self.result is None:
            return
        plane = compute_cardiac_planes(self.case.frame or self.result.frames[0])[plane_name]
        self._ensure_main_view()
        views.show_plane(views.MAIN_VIEW, self.case.volume, plane)

    def _show_all_planes(self, frame: Frame) -> None:
        planes = compute_cardiac_planes(frame)
        layouts.set_layout(layouts.PLANES_LAYOUT)
        views.show_planes(self.case.volume, planes, [_("SA"), _("2C"), _("3C"), _("4C")])
