"""Playing a cine, and choosing its ED and ES frames."""

from typing import override

from slicer.i18n import tr as _

from heartfit.measurement.phases import find_ed_and_es
from heartfit.result.result import Result
from heartfit.slicer_ui.controller import CaseController
from heartfit.slicer_ui.scene import volumes
from heartfit.slicer_ui.sections.base import Section
from heartfit.slicer_ui.widgets import WidgetRegistry

# Indices into `Result.phases`.
END_DIASTOLE = 0
END_SYSTOLE = 1


class PlaybackSection(Section):
    """The cine controls, which are hidden for a single volume."""

    def __init__(self, controller: CaseController, widgets: WidgetRegistry) -> None:
        super().__init__(controller)
        self._displayed_result: Result | None = None
        self._frame_times_ms: tuple[float, ...] | None = None
        self._cine_group = widgets.claim("cineBox")
        self._phases_group = widgets.claim("phasesBox")
        self._play_button = widgets.claim("playButton")
        self._frame_slider = widgets.claim("frameSlider")
        self._frame_label = widgets.claim("frameLabel")
        self._ed_button = widgets.claim("edButton")
        self._es_button = widgets.claim("esButton")
        self._reset_phases_button = widgets.claim("findPhasesButton")
        self.connect_click(self._play_button, self._toggle_playback)
        self.connect_signal(
            self._frame_slider, "valueChanged(int)", lambda: self._select_frame(self._frame_slider.value)
        )
        self.connect_click(self._ed_button, lambda: self._select_phase(END_DIASTOLE))
        self.connect_click(self._es_button, lambda: self._select_phase(END_SYSTOLE))
        self.connect_key(self._frame_slider, "Left", lambda: self._step_frame(-1))
        self.connect_key(self._frame_slider, "Right", lambda: self._step_frame(1))
        self.connect_key(self._ed_button, "D", self._ed_button.click)
        self.connect_key(self._es_button, "S", self._es_button.click)
        self.connect_click(widgets.claim("setEdButton"), lambda: controller.update_metadata(ed=self.case.frame_index))
        self.connect_click(widgets.claim("setEsButton"), lambda: controller.update_metadata(es=self.case.frame_index))
        self.connect_click(self._reset_phases_button, lambda: controller.update_metadata(ed=None, es=None))
        controller.presentation_requested.connect(self._read_frame_times)

    @override
    def refresh(self) -> None:
        result = self.result
        cine = self.controller.case.cine if self.controller.case else None
        self._cine_group.visible = cine is not None
        for widget in (self._phases_group, self._ed_button, self._es_button):
            widget.visible = result is not None and result.phases is not None
        if cine is None:
            return
        self._play_button.checked = cine.is_playing
        self._play_button.text = _("Pause") if cine.is_playing else _("Play")
        self._frame_slider.maximum = cine.frame_count - 1
        self._frame_slider.value = cine.frame_index
        self._frame_label.text = self._describe_frame(cine.frame_index)
        if result and result.phases and result is not self._displayed_result:
            self._displayed_result = result
            # A phase that the cine does not determine is named by its nearest measured frame, with a question mark.
            ed_text, es_text = (
                str(frame.index) if frame else f"{nearest_frame.index}?"
                for frame, nearest_frame in zip(find_ed_and_es(result), result.phases, strict=True)
            )
            self._ed_button.text = _("ED: {index}").format(index=ed_text)
            self._es_button.text = _("ES: {index}").format(index=es_text)
            self._reset_phases_button.enabled = result.metadata.ed is not None or result.metadata.es is not None

    def _read_frame_times(self) -> None:
        result_times_ms = self.result.frame_times_ms if self.result else None
        self._frame_times_ms = result_times_ms or volumes.find_trigger_times_ms(self.case.volume)

    def _describe_frame(self, frame_index: int) -> str:
        if self._frame_times_ms is None or frame_index >= len(self._frame_times_ms):
            return _("Frame {index}").format(index=frame_index)
        return _("Frame {index}, {time} ms").format(index=frame_index, time=round(self._frame_times_ms[frame_index]))

    def _step_frame(self, step: int) -> None:
        if cine := self.case.cine:
            cine.select_frame((cine.frame_index + step) % cine.frame_count)

    def _toggle_playback(self) -> None:
        if self.case.cine:
            self.case.cine.set_playing(self._play_button.checked)

    def _select_frame(self, frame_index: int) -> None:
        if self.case.cine:
            self.case.cine.select_frame(frame_index)

    def _select_phase(self, phase_index: int) -> None:
        if self.result and self.result.phases:
            frame = find_ed_and_es(self.result)[phase_index] or self.result.phases[phase_index]
            self._select_frame(frame.index)
