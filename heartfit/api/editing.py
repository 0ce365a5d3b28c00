"""Refits of a result after a correction. Each function returns a new result."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from heartfit.image.scan import Scan
from heartfit.io.image_files.reader import ImageSource
from heartfit.io.images import read_scan
from heartfit.myocardium.refit import refit_medial_model, refit_with_corrections, update_other_frames
from heartfit.myocardium.wall_fit import fit_wall_thickness
from heartfit.options import PathName, ProgressCallback, ScanType, ignore_progress
from heartfit.parallel import limit_blas_threads
from heartfit.result.corrections import Corrections
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.result.metadata import ModelRole
from heartfit.result.result import Result
from heartfit.whole_heart.refit import refit_whole_heart_frame, select_refit_mesh_model

__all__ = ["correct", "corrections_of", "refit_to_labels", "with_base", "with_wall_thickness"]


@limit_blas_threads()
def correct(
    result: Result, image: ImageSource | Scan, frame_index: int, corrections: Corrections, model: PathName | None = None
) -> Result:
    """Apply `corrections` to one short-axis frame, in place of its earlier ones. Painted edits are kept.

    In a cine, the frames of a similar phase follow a chosen base and a pin.

    Args:
        image: The image that was segmented.
        model: The directory of the model that made the result, if it was not the shipped one.
    """
    scan = read_scan(image, wanted=ScanType.STACK)
    model_directory = _to_optional_path(model)
    corrected = refit_with_corrections(result, scan, frame_index, corrections, model_directory)
    return update_other_frames(corrected, model_directory)


@limit_blas_threads()
def with_base(result: Result, frame_index: int, label: int, slice_index: int, model: PathName | None = None) -> Result:
    """Choose a ventricle's most basal slice, as `correct` does with `bases`. The frame's other corrections are kept.

    Args:
        label: 1 for the LV, or 2 for the RV.
        slice_index: The slice's index in the grid.
        model: The directory of the model that made the result, if it was not the shipped one.
    """
    corrections = corrections_of(result.frame(frame_index))
    corrections = replace(corrections, bases={**corrections.bases, label: slice_index})
    model_directory = _to_optional_path(model)
    corrected = refit_with_corrections(result, result.scan, frame_index, corrections, model_directory)
    return update_other_frames(corrected, model_directory)


def corrections_of(frame: Frame) -> Corrections:
    """Return the corrections under which `frame` was fitted; empty ones for a frame that takes none."""
    return frame.state.corrections if isinstance(frame.state, MedialFitState) else Corrections()


@limit_blas_threads()
def refit_to_labels(
    result: Result,
    frame_index: int,
    labels: np.ndarray,
    model: PathName | None = None,
    mesh_model: PathName | None = None,
) -> Result:
    """Fit one frame's surfaces, mesh and wall thickness to edited labels. The labels stay as they are drawn.

    Args:
        labels: Label values on the result's grid.
        model: The directory of the medial model, if the frame's was not the shipped one.
        mesh_model: The directory of a whole heart's mesh model, if the result's was not the shipped one.

    Raises:
        ModelError: The result was made with another model than the one that is given.
    """
    model_directory = _to_optional_path(model)
    if isinstance(result.frame(frame_index).state, MedialFitState):
        return refit_medial_model(result, frame_index, labels, model_directory)
    own_mesh_model = select_refit_mesh_model(result, _to_optional_path(mesh_model))
    frame = refit_whole_heart_frame(result, result.with_labels(frame_index, labels).frame(frame_index), own_mesh_model)
    if frame.heart:
        result = result.with_model(ModelRole.MESH, own_mesh_model.identity)
    if any(other.whole_heart_state.wall for other in result.frames):
        # This frame alone, since the others may still be outdated.
        measured = fit_wall_thickness(replace(result, frames=(frame,)), model_directory, ignore_progress)
        frame = measured.frames[0]
        result = replace(result, models=measured.models)
    return result.with_frame(frame)


@limit_blas_threads()
def with_wall_thickness(
    result: Result, model: PathName | None = None, progress: ProgressCallback = ignore_progress
) -> Result:
    """Fit the medial model to a whole heart's labels, which gives wall thickness and the bullseyes.

    The labels do not change. The result's license then names both models: the shipped medial model is for
    non-commercial use. A frame that cannot be measured gets a warning with the cause.

    Args:
        result: Frames that already have a thickness, as short-axis frames do, are not changed.
        model: A directory made by `heartfit train myocardium`. If None, the shipped model.
        progress: Called with a line of text after each frame.
    """
    return fit_wall_thickness(result, _to_optional_path(model), progress)


def _to_optional_path(path: PathName | None) -> Path | None:
    return Path(path) if path else None
