"""What a user has corrected in a result, and which values that has changed."""

from collections.abc import Iterable, Iterator

import numpy as np

from heartfit.measurement.definitions import DEFINITIONS
from heartfit.measurement.display import format_number, format_unit, get_slice_number
from heartfit.measurement.measurements import compute_comparable_values
from heartfit.measurement.sites import get_site_title
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.structures import get_structure


def describe_corrections(result: Result) -> list[str]:
    """Return sentences on the user's edits, and then one with the automatic values that differ.

    A choice of ED or ES is no correction unless it changes a value.
    """
    automatic_values = result.automatic_values
    if not result.corrected and (not automatic_values or automatic_values == compute_comparable_values(result)):
        return []
    indices_by_text: dict[str, list[int]] = {}
    for frame in result.frames:
        for text in _describe_frame_edits(result, frame):
            indices_by_text.setdefault(text, []).append(frame.index)
    texts = [
        f"{text} (frame {_join_numbers(indices)})." if result.phases else f"{text}."
        for text, indices in indices_by_text.items()
    ]
    for view in result.long_axis_views:
        for valve in dict.fromkeys(hinges.valve for hinges in view.user_hinges):
            texts.append(f"The {valve} hinges were placed in the {view.view_type.display_name}.")
    if result.corrected and not texts:
        # An adjustment that was reset again also leaves a whole heart corrected.
        texts.append("The result was edited.")
    for name, index in (("diastole", result.metadata.ed), ("systole", result.metadata.es)):
        if index is not None:
            texts.append(f"End {name} was set to frame {index}.")
    return [*texts, *_describe_changed_values(result)] if texts else []


def _describe_frame_edits(result: Result, frame: Frame) -> Iterator[str]:
    def format_slices(slice_indices: Iterable[int]) -> str:
        return _join_numbers(sorted({get_slice_number(result, index) for index in slice_indices}))

    for adjustment in result.adjustments:
        if adjustment.frame_index == frame.index:
            yield f"{get_site_title(adjustment.site)}: adjusted by hand"
    if frame.outdated:
        yield "Labels were edited without a refit"
    if not isinstance(frame.state, MedialFitState):
        return
    corrections, slice_axis = frame.state.corrections, frame.state.parameters.slice_axis
    for name, slice_by_label in (("base", corrections.bases), ("apex", corrections.apexes)):
        for label, slice_index in slice_by_label.items():
            yield f"The {get_structure(label).key.upper()}'s {name} was set to slice {format_slices([slice_index])}"
    if corrections.left_out:
        yield f"Slice {format_slices(corrections.left_out)} was left out"
    if corrections.pins:
        slice_indices = (round(result.grid.to_index(np.array(pin.point))[slice_axis]) for pin in corrections.pins)
        yield f"Contours were moved in slice {format_slices(slice_indices)}"
    if (edits := frame.state.painted) and edits.mask.any():
        is_painted = np.moveaxis(edits.mask, slice_axis, 0).any(axis=(1, 2))
        yield f"Labels were painted in slice {format_slices(np.flatnonzero(is_painted).tolist())}"


def _describe_changed_values(result: Result) -> Iterator[str]:
    if not result.automatic_values:
        yield "The values before these corrections are not recorded."
        return
    values = compute_comparable_values(result)
    changes = []
    for key, definition in DEFINITIONS.items():
        current, automatic = (
            f"{format_number(source[key], definition.unit)} {format_unit(definition.unit)}"
            if key in source
            else "withheld"
            for source in (values, result.automatic_values)
        )
        if current != automatic:
            changes.append(f"{definition.name} {current} (automatic: {automatic})")
    yield f"Changed: {'; '.join(changes)}." if changes else "Volumes, ejection fractions and mass are unchanged."


def _join_numbers(numbers: Iterable[int]) -> str:
    return ", ".join(map(str, numbers))
