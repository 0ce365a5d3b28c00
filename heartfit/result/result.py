"""The immutable result of a segmentation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from heartfit.diagnostics import QualityWarning, UnmeasuredReason, WarningCode
from heartfit.errors import InputError
from heartfit.geometry.grid import Grid
from heartfit.image.scan import Scan
from heartfit.options import MyocardiumMethod, PapillaryConvention, Pipeline, WholeHeartMethod
from heartfit.result.adjustments import Adjustment
from heartfit.result.basal_fractions import count_weighted_voxels
from heartfit.result.corrections import Corrections
from heartfit.result.edits import count_withheld_voxels, select_remaining_reasons
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.long_axis import LongAxisView
from heartfit.result.metadata import Acceptance, CaseMetadata, ModelIdentity, ModelRole, Status
from heartfit.result.partial_labels import withhold_partly_labeled
from heartfit.result.user_segments import UserSegment, withhold_displaced_values
from heartfit.structures import LV, RV, Structure

OUTDATED_FIT_WARNING = QualityWarning(
    WarningCode.OUTDATED_FIT,
    "The labels were edited. Volumes follow them; surfaces and wall thickness are outdated until a refit.",
)
REVERSED_PHASES_WARNING = QualityWarning(
    WarningCode.REVERSED_PHASES,
    "The LV is no larger at end diastole than at end systole. Check which frames these are.",
)
# These warnings matter only in a frame from which a reported value is taken.
_VOLUME_WARNING_CODES = (
    WarningCode.UNCERTAIN_SLICE,
    WarningCode.POOR_IMAGE_MATCH,
    WarningCode.APEX_NOT_COVERED,
    WarningCode.ENDS_AT_MISSING_SLICE,
)
_ROLE_NAMES = {
    ModelRole.MESH: "the mesh",
    ModelRole.LONG_AXIS: "long-axis views",
    ModelRole.WALL_THICKNESS: "wall thickness",
}


@dataclass(frozen=True)
class WarningSummary:
    """One warning of a result, with the frames that have it.

    Attributes:
        warning: The warning, as the first of those frames has it.
        frame_indices: Empty for a warning about the scan or the whole result.
        text: The warning's text, prefixed with the frames unless all have it.
    """

    warning: QualityWarning
    frame_indices: tuple[int, ...]
    text: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Result:
    """The segmented frames of one scan. Each edit returns a new result.

    Attributes:
        grid: The grid of every frame's labels.
        frames: The segmented frames, in the order of their indices.
        structures: The structures that the labels can contain.
        pipeline: What made the result.
        method: The pipeline's method; None for labels that were made elsewhere.
        models: The models that contributed, by role.
        scan_warnings: The warnings that apply to every frame.
        landmarks: (6, 3) landmarks in LPS mm, if a medial model was fitted on `grid`.
        scan: The image. A frame's voxels are `scan.voxels[frame.index]`.
        frame_times_ms: The trigger times, indexed by `frame.index`.
        cycle_defect: Why the scan's frames cannot give values that compare phases, if they cannot.
        long_axis_views: The labeled long-axis cines that fit the stack, at most one of each type.
        user_segments: The segments that a user has added, in any frame.
        adjustments: The user's own lines and curves across vessels, annuli and ostia, in any frame.
        metadata: What is known about the case.
        corrected: Whether a frame was painted or refitted.
        automatic_values: The volumes, ejection fractions and mass before any correction, by measurement key. Empty for
            labels that were made elsewhere, and for a result that was corrected in format 1.
        answered_questions: The `id` of each question that the user has answered.
        acceptance: None unless the result has been accepted since its last edit.
    """

    grid: Grid
    frames: tuple[Frame, ...]
    structures: tuple[Structure, ...]
    pipeline: Pipeline
    method: MyocardiumMethod | WholeHeartMethod | None = None
    models: Mapping[ModelRole, ModelIdentity] = field(default_factory=dict)
    scan_warnings: tuple[QualityWarning, ...] = ()
    landmarks: np.ndarray | None = None
    scan: Scan | None = None
    frame_times_ms: tuple[float, ...] | None = None
    cycle_defect: UnmeasuredReason | None = None
    long_axis_views: tuple[LongAxisView, ...] = ()
    user_segments: tuple[UserSegment, ...] = ()
    adjustments: tuple[Adjustment, ...] = ()
    metadata: CaseMetadata = field(default_factory=CaseMetadata)
    corrected: bool = False
    automatic_values: Mapping[str, float] = field(default_factory=dict)
    answered_questions: tuple[str, ...] = ()
    acceptance: Acceptance | None = None

    @property
    def status(self) -> Status:
        """Whether the result is automatic, corrected or accepted."""
        if self.acceptance:
            return Status.ACCEPTED
        return Status.CORRECTED if self.corrected else Status.AUTOMATIC

    @property
    def method_name(self) -> str:
        """The method as reports and files name it: "labels" for labels that were made elsewhere."""
        return str(self.method or self.pipeline)

    @property
    def papillary(self) -> PapillaryConvention | None:
        """What papillary muscles and trabeculae count as; None for labels that were made elsewhere."""
        if self.pipeline is Pipeline.LABELS:
            return None
        has_trabeculae = any(
            isinstance(frame.state, MedialFitState) and frame.state.trabecular_mask is not None for frame in self.frames
        )
        return PapillaryConvention.MASS if has_trabeculae else PapillaryConvention.CAVITY

    @property
    def primary_model(self) -> ModelIdentity:
        """The model that made the labels or was fitted to them; all fields are empty if there is none."""
        return self.models.get(ModelRole.PRIMARY, ModelIdentity("", "", ""))

    @property
    def license_text(self) -> str:
        """The primary model's license, followed by that of each other model whose license differs."""
        primary_license = self.primary_model.license
        parts = [primary_license] if primary_license else []
        for role, role_name in _ROLE_NAMES.items():
            if (model := self.models.get(role)) and model.license != primary_license:
                parts.append(f"for {role_name}, {model.name}: {model.license}")
        return "; ".join(parts)

    @cached_property
    def phases(self) -> tuple[Frame, Frame] | None:
        """End diastole and end systole; None for a single frame.

        They are the frames of largest and smallest LV volume, unless `metadata` overrides them. These are the frames
        to display; `measurement.phases.find_ed_and_es` tells whether the cine determines them.
        """
        return self._find_extreme_frames(LV) if len(self.frames) > 1 else None

    @property
    def warning_summaries(self) -> list[WarningSummary]:
        """Every warning once: first those about the whole result, then those of the frames.

        A short-axis result omits doubts about volumes that enter no reported value, and those that are answered.
        """
        general_warnings = list(self.scan_warnings)
        if self.phases and self._count_voxels(self.phases[0], LV) <= self._count_voxels(self.phases[1], LV):
            general_warnings.append(REVERSED_PHASES_WARNING)
        summaries = [WarningSummary(warning, (), warning.text) for warning in general_warnings]

        occurrences_by_text: dict[str, list[tuple[QualityWarning, int]]] = {}
        for frame in self.frames:
            for warning in (OUTDATED_FIT_WARNING, *frame.warnings) if frame.outdated else frame.warnings:
                occurrences_by_text.setdefault(warning.text, []).append((warning, frame.index))
        for text, occurrences in occurrences_by_text.items():
            indices = tuple(index for warning, index in occurrences if self._is_relevant(warning, self.frame(index)))
            prefix = "" if len(occurrences) == len(self.frames) else f"Frame {', '.join(map(str, indices))}: "
            if indices:
                summaries.append(WarningSummary(occurrences[0][0], indices, prefix + text))
        return summaries

    @property
    def warnings(self) -> list[str]:
        """The texts of `warning_summaries`."""
        return [summary.text for summary in self.warning_summaries]

    def frame(self, index: int | None) -> Frame:
        """Return the frame whose index in the input is `index`."""
        for frame in self.frames:
            if frame.index == index:
                return frame
        indices = [frame.index for frame in self.frames]
        if len(indices) > 1 and len(indices) == indices[-1] - indices[0] + 1:
            available = f"frames {indices[0]} to {indices[-1]}"
        else:
            available = f"only frame {', '.join(map(str, indices))}"
        raise InputError(f"There is no frame {index}: frames count from 0, and the result has {available}.")

    def get_frame_or_ed(self, index: int | None = None) -> Frame:
        """Return the frame `index`; if None, end diastole or the only frame."""
        return (self.phases or self.frames)[0] if index is None else self.frame(index)

    def with_frame(self, frame: Frame) -> Self:
        """Replace the frame of the same index by a corrected one, and clear the acceptance."""
        old_frame = self.frame(frame.index)
        if segments := self.get_user_segments(frame.index):
            frame = withhold_displaced_values(frame, self.grid, segments)
        position = self.frames.index(old_frame)
        frames = [*self.frames[:position], frame, *self.frames[position + 1 :]]
        if UnmeasuredReason.PARTLY_LABELED in old_frame.unmeasured.values():
            frames[position] = withhold_partly_labeled(frames, self.grid, self.structures)[position]
        return replace(self, frames=tuple(frames), corrected=True, acceptance=None)

    def with_labels(self, frame_index: int, labels: np.ndarray) -> Self:
        """Replace one frame's labels, and mark its fit as outdated. Returns `self` if no voxel differs."""
        frame = self.frame(frame_index)
        if labels.shape != frame.labels.shape:
            raise InputError(
                f"`labels` has the shape {labels.shape}. Give it on the grid of shape {frame.labels.shape}."
            )
        # Slice by slice, since a mask of a whole CT takes longer to allocate than to compute.
        changed_values = np.concatenate([new[new != old] for new, old in zip(labels, frame.labels, strict=True)])
        if not changed_values.size:
            return self
        known_values = [0, *(structure.label for structure in self.structures)]
        unknown_values = np.setdiff1d(changed_values, known_values)
        if unknown_values.size:
            raise InputError(
                f"The result has no structure with the label {unknown_values[0]:g}. Use only {known_values}."
            )
        edited = replace(frame, labels=labels.astype(np.uint8), outdated=True)
        unmeasured = select_remaining_reasons(edited, count_withheld_voxels(frame))
        return self.with_frame(replace(edited, unmeasured=unmeasured))

    def get_user_segments(self, frame_index: int) -> list[UserSegment]:
        """Return the user's segments in one frame."""
        return [segment for segment in self.user_segments if segment.frame_index == frame_index]

    def with_user_segments(self, frame_index: int, segments: Sequence[UserSegment]) -> Self:
        """Replace the user's segments in one frame, which counts as a correction. Returns `self` if none differs."""
        old_segments = self.get_user_segments(frame_index)
        if len(segments) == len(old_segments) and all(any(map(new.matches, old_segments)) for new in segments):
            return self
        other_segments = [segment for segment in self.user_segments if segment.frame_index != frame_index]
        frame = withhold_displaced_values(self.frame(frame_index), self.grid, segments)
        return replace(self, user_segments=(*other_segments, *segments)).with_frame(frame)

    def with_answered_question(self, question_id: str) -> Self:
        """Record that the user has answered a question, which can narrow an interval, and clear the acceptance."""
        answered_questions = tuple(dict.fromkeys((*self.answered_questions, question_id)))
        return replace(self, answered_questions=answered_questions, acceptance=None)

    def get_slice_question_id(self, label: int, frame: Frame, slice_index: int) -> str:
        """Return the `id` of a question about one ventricle's slice. It stays valid if ED or ES moves."""
        phase = self._get_phase_key(label, frame) or f"frame_{frame.index}"
        return f"{(RV if label == RV.label else LV).key}:{phase}:{slice_index}"

    def with_model(self, role: ModelRole, identity: ModelIdentity) -> Self:
        """Record that a model contributed to the result."""
        return replace(self, models={**self.models, role: identity})

    def with_scan(self, scan: Scan) -> Self:
        """Attach the image, and fill unknown metadata from its header."""
        metadata = replace(
            self.metadata,
            height_cm=self.metadata.height_cm or scan.height_cm,
            weight_kg=self.metadata.weight_kg or scan.weight_kg,
            heart_rate_bpm=self.metadata.heart_rate_bpm or scan.heart_rate_bpm,
            age_years=scan.age_years if self.metadata.age_years is None else self.metadata.age_years,
            sex=self.metadata.sex or scan.sex,
        )
        # A copy of the image in another format may lack the header that showed the defect.
        cycle_defect = scan.cycle_defect or self.cycle_defect
        return replace(
            self, scan=scan, frame_times_ms=scan.frame_times_ms, cycle_defect=cycle_defect, metadata=metadata
        )

    @cached_property
    def _rv_phases(self) -> tuple[Frame, Frame]:
        return self._find_extreme_frames(RV)

    def _count_voxels(self, frame: Frame, cavity: Structure) -> float:
        return float(count_weighted_voxels(frame, self.grid)[cavity.label])

    def _find_extreme_frames(self, cavity: Structure) -> tuple[Frame, Frame]:
        ed_index, es_index = self.metadata.ed, self.metadata.es
        measured_frames = [
            frame for frame in self.frames if frame.voxel_counts[cavity.label] and cavity.label not in frame.unmeasured
        ]
        frames = measured_frames if len(measured_frames) > 1 else self.frames
        candidates = [frame for frame in frames if frame.index not in (ed_index, es_index)]
        candidates.sort(key=lambda frame: self._count_voxels(frame, cavity), reverse=True)
        diastole = candidates[0] if ed_index is None else self.frame(ed_index)
        systole = candidates[-1] if es_index is None else self.frame(es_index)
        return diastole, systole

    def _get_phase_key(self, label: int, frame: Frame) -> str | None:
        """Return "ed" or "es" if `frame` is that phase of the ventricle to which `label` belongs."""
        if not self.phases:
            return None
        diastole, systole = self._rv_phases if label == RV.label else self.phases
        return {diastole.index: "ed", systole.index: "es"}.get(frame.index)

    def _is_relevant(self, warning: QualityWarning, frame: Frame) -> bool:
        label, state = warning.label, frame.state
        if self.pipeline is not Pipeline.MYOCARDIUM or warning.code not in _VOLUME_WARNING_CODES or label is None:
            return True
        slice_index = warning.slice_index if warning.code is WarningCode.UNCERTAIN_SLICE else None
        if slice_index is not None and self.get_slice_question_id(label, frame, slice_index) in self.answered_questions:
            return False
        # The user needs to know why a volume is withheld, and whether a correction has worked.
        is_corrected = isinstance(state, MedialFitState) and (
            state.corrections != Corrections() or (state.painted is not None and state.painted.mask.any())
        )
        if label in frame.unmeasured or is_corrected:
            return True
        return not self.phases or self._get_phase_key(label, frame) is not None
