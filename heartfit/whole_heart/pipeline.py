"""The whole-heart pipeline: selects the model, runs a method on each frame, and builds the `Result`."""

import logging
from dataclasses import replace
from pathlib import Path

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.errors import InputError, InvalidOptionError, ModelError
from heartfit.geometry.grid import Grid, crop_grid
from heartfit.image.modality import restore_hounsfield_units, validate_modality
from heartfit.image.scan import Scan
from heartfit.options import (
    LocalizerType,
    Modality,
    Pipeline,
    ProgressCallback,
    WholeHeartMethod,
    WholeHeartOptions,
    ignore_progress,
)
from heartfit.parallel import map_in_threads
from heartfit.result.fit_state import WholeHeartFitState
from heartfit.result.frame import Frame
from heartfit.result.metadata import ModelRole
from heartfit.result.result import Result
from heartfit.whole_heart.atlas.model import WholeHeartModel, load_atlas_model, load_shipped_atlas_model
from heartfit.whole_heart.atlas_method import segment_with_atlases
from heartfit.whole_heart.labeling.valves import smooth_valves
from heartfit.whole_heart.localization.hint import LocationHint
from heartfit.whole_heart.localization.orientation import retry_with_reorientation
from heartfit.whole_heart.mesh.label_fit import attach_heart_mesh
from heartfit.whole_heart.mesh.model import load_mesh_model, load_shipped_mesh_model
from heartfit.whole_heart.mesh_method import segment_with_mesh
from heartfit.whole_heart.quality.aortic_root import check_aortic_root
from heartfit.whole_heart.quality.checks import build_scan_notes
from heartfit.whole_heart.quality.connections import check_connections, has_unusual_connections
from heartfit.whole_heart.quality.slice_spacing import withhold_undersampled_structures
from heartfit.whole_heart.segmentation import FrameSegmentation
from heartfit.whole_heart.settings import DEFAULT_SETTINGS, WholeHeartSettings
from heartfit.whole_heart.surfaces import extract_probability_surfaces

logger = logging.getLogger(__name__)


def run_whole_heart_pipeline(
    scan: Scan,
    options: WholeHeartOptions,
    progress: ProgressCallback = ignore_progress,
    model: WholeHeartModel | None = None,
) -> Result:
    """Segment the selected frames of a 3D MRI or CT.

    Args:
        scan: The image, with one or more frames.
        options: The user's choices.
        progress: Called with a line of text at each stage, also from other threads.
        model: A loaded model, which overrides `options.model`.

    Returns:
        The result, with the scan attached.

    Raises:
        NoHeartError: A frame shows no heart.
        InputError: The scan, the model or an option cannot be used.
    """
    _check_localizer(options.localizer)
    scan = restore_hounsfield_units(scan)
    hint = LocationHint.from_options(options, scan.grid)
    first_index, *other_indices = options.select_frames(len(scan.voxels))
    atlas_model = _select_model(validate_modality(scan.voxels[first_index]), options, model)

    def segment_in_any_orientation(frame_index: int, frame_progress: ProgressCallback) -> Result:
        def segment_scan(oriented_scan: Scan) -> Result:
            return segment_frame(oriented_scan, frame_index, atlas_model, options, DEFAULT_SETTINGS, frame_progress)

        if hint.is_given:
            # A hint is in the header's coordinates, so the header's orientation is taken as correct.
            return segment_scan(scan)
        return retry_with_reorientation(segment_scan, scan, frame_index, atlas_model, DEFAULT_SETTINGS)

    def segment_other_frame(frame_index: int) -> Result:
        try:
            frame_result = segment_in_any_orientation(frame_index, ignore_progress)
        except InputError as error:
            raise type(error)(f"Frame {frame_index}: {error} Or select one frame with `frame`.") from error
        progress(f"Labelled frame {frame_index} of {len(scan.voxels)}")
        return frame_result

    # The first frame runs alone, so that a scan without a heart is rejected early.
    result = segment_in_any_orientation(first_index, progress)
    for other in map_in_threads(segment_other_frame, other_indices):
        result = replace(result, frames=(*result.frames, *other.frames), models={**result.models, **other.models})
    return result.with_scan(scan)


def segment_frame(
    scan: Scan,
    frame_index: int,
    model: WholeHeartModel,
    options: WholeHeartOptions,
    settings: WholeHeartSettings = DEFAULT_SETTINGS,
    progress: ProgressCallback = ignore_progress,
) -> Result:
    """Segment one frame in the orientation of the scan's grid. `options.model` and `options.frame` are not read.

    Returns:
        A result with that one frame, without the scan attached.
    """
    mesh_model = load_mesh_model(options.mesh_model) if options.mesh_model else load_shipped_mesh_model()
    scan_warnings = [*scan.warnings, *build_scan_notes(scan, model.modality)]
    if options.method is WholeHeartMethod.MESH:
        segmentation = segment_with_mesh(scan, frame_index, model, mesh_model, options, settings, progress)
        frame = _build_frame(scan, frame_index, segmentation)
        models = {ModelRole.PRIMARY: mesh_model.identity}
    else:
        segmentation = segment_with_atlases(scan, frame_index, model, options, settings, progress)
        frame = _build_frame(scan, frame_index, segmentation)
        if segmentation.method is WholeHeartMethod.NETWORK and model.coarse_network:
            frame = check_connections(frame, scan.grid)
        if not has_unusual_connections(frame):
            frame = attach_heart_mesh(frame, scan.grid, mesh_model)
        progress("Making the surfaces")
        frame = _finish_frame(frame, scan.grid, segmentation)
        scan_warnings += [QualityWarning(WarningCode.MODEL_NOTE, note) for note in model.notes]
        models = {ModelRole.PRIMARY: model.identity}
        if frame.heart:
            models[ModelRole.MESH] = mesh_model.identity
    if model.modality == Modality.CT:
        root_warnings = check_aortic_root(frame, scan.voxels[frame_index], scan.grid)
        frame = replace(frame, warnings=(*frame.warnings, *root_warnings))
    return Result(
        grid=scan.grid,
        frames=(frame,),
        structures=segmentation.structures,
        pipeline=Pipeline.WHOLE_HEART,
        method=segmentation.method,
        models=models,
        scan_warnings=tuple(scan_warnings),
    )


def _build_frame(scan: Scan, frame_index: int, segmentation: FrameSegmentation) -> Frame:
    frame = Frame(
        index=frame_index,
        labels=segmentation.labels,
        surfaces=segmentation.surfaces,
        state=WholeHeartFitState(match=segmentation.quality.match),
        warnings=segmentation.quality.warnings,
        unmeasured=segmentation.quality.unmeasured,
        heart=segmentation.heart,
    )
    return withhold_undersampled_structures(frame, scan, segmentation.structures)


def _finish_frame(frame: Frame, grid: Grid, segmentation: FrameSegmentation) -> Frame:
    """Smooth the network's valves in place, if the mesh follows the labels, and make the surfaces."""
    is_mismatched = any(warning.code is WarningCode.MESH_MISMATCH for warning in frame.warnings)
    if frame.heart and not is_mismatched and segmentation.method is WholeHeartMethod.NETWORK:
        smooth_valves(frame.labels, grid, frame.heart)
    labels, box_grid = frame.labels[frame.bounding_box], crop_grid(grid, frame.bounding_box)
    surfaces = extract_probability_surfaces(labels, box_grid, segmentation.structures, segmentation.probabilities)
    return replace(frame, surfaces=surfaces)


def _check_localizer(localizer: LocalizerType | Path | None) -> None:
    """Reject a misspelled choice, which the options have parsed as a path."""
    if isinstance(localizer, Path) and not localizer.is_dir():
        raise InvalidOptionError(
            f"`localiser='{localizer}'` is neither a choice nor a directory. Choose from {', '.join(LocalizerType)}, "
            "or give a directory made by `heartfit train localiser`.",
            "localiser",
        )


def _select_model(modality: Modality, options: WholeHeartOptions, model: WholeHeartModel | None) -> WholeHeartModel:
    """Return the loaded model, the one in `options.model`, or the shipped one, in that order of precedence."""
    if model is None:
        model = load_atlas_model(options.model, options.cases) if options.model else load_shipped_atlas_model(modality)
    if model.modality != modality:
        raise ModelError(
            f"The model is for {model.modality.upper()}, but the image's values are those of {modality.upper()}. "
            "Give another `model`, or omit it. A CT must be in Hounsfield units."
        )
    logger.info("Using the model %s for %s", model.identity.name, modality.upper())
    return model
