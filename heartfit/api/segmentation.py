"""Segmentation of a scan by either pipeline. A pipeline is imported only when it runs."""

import os

import numpy as np
from numpy.typing import ArrayLike

from heartfit.image.plausibility import check_padding_is_unlabeled, check_scan_plausibility
from heartfit.image.scan import Scan
from heartfit.io.image_files.reader import ImageSource
from heartfit.io.images import read_scan
from heartfit.io.landmarks import read_landmarks
from heartfit.measurement.measurements import record_automatic_values
from heartfit.options import (
    CaseSelection,
    MyocardiumOptions,
    PathName,
    ProgressCallback,
    ScanType,
    SegmentationOptions,
    WholeHeartOptions,
    ignore_progress,
)
from heartfit.parallel import limit_blas_threads
from heartfit.result.blank_slices import withhold_blank_frames
from heartfit.result.result import Result

__all__ = ["propose_landmarks", "segment_myocardium", "segment_whole_heart"]


def segment_myocardium(
    image: ImageSource | Scan,
    landmarks: PathName | ArrayLike | None = None,
    *,
    frame: int | None = None,
    model: PathName | None = None,
    method: str | None = None,
    thickness_prior: str | None = None,
    base: str | None = None,
    papillary: str | None = None,
    series: str | None = None,
    confirm_spacing: bool = False,
    progress: ProgressCallback = ignore_progress,
) -> Result:
    """Fit the medial model of both ventricles to short-axis MRI.

    Args:
        image: A NIfTI, NRRD or MetaImage file, a DICOM directory, or a `SimpleITK.Image`.
        landmarks: A `.mrk.json` or `.fcsv` file, or (6, 3) LPS mm in the order of `LANDMARK_NAMES`. If None, they are
            detected.
        frame: The index of the one frame to fit, from 0. If None, all frames.
        model: A directory made by `heartfit train myocardium`. If None, the shipped model.
        method: "network" or "adaboost". If None, the network if the model has one.
        thickness_prior: "markov", "pca" or "none". If None, the Markov field.
        base: "plane" counts a basal voxel by its fraction on the ventricle's side of the valve plane, and "slices"
            counts whole slices. If None, "plane" for 10 frames or more, or with long-axis cines.
        papillary: "mass" labels the papillary muscles and trabeculae as wall, and "cavity" as blood. If None, "cavity".
        series: Selects one of several stacks in a DICOM directory.
        confirm_spacing: Accepts a spacing of 1 mm in a header without an origin, which otherwise counts as lost.
        progress: Called with a line of text after each frame.

    Returns:
        The labels, surfaces and medial model of each frame, with the scan attached.

    Raises:
        InputError: The input cannot be used. The message names the cause and the remedy.
    """
    if isinstance(landmarks, str | os.PathLike):
        landmarks = read_landmarks(landmarks)
    options = MyocardiumOptions.parse(
        landmarks=landmarks,
        frame=frame,
        model=model,
        confirm_spacing=confirm_spacing,
        method=method,
        thickness_prior=thickness_prior,
        base=base,
        papillary=papillary,
    )
    return segment_scan(read_scan(image, series, options.scan_type), options, progress)


def segment_whole_heart(
    image: ImageSource | Scan,
    *,
    method: str | None = None,
    model: PathName | None = None,
    point: ArrayLike | None = None,
    box: ArrayLike | None = None,
    series: str | None = None,
    confirm_spacing: bool = False,
    frame: int | None = None,
    fusion: str | None = None,
    similarity: str | None = None,
    localiser: PathName | None = None,
    appearance: PathName | None = None,
    mesh_model: PathName | None = None,
    shape_prior: str | None = None,
    detector: str | None = None,
    cases: CaseSelection | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Result:
    """Label the chambers, the LV wall and the great vessels in a 3D MRI or CT.

    Args:
        image: A NIfTI, NRRD or MetaImage file, a DICOM directory, or a `SimpleITK.Image`.
        method: "network", "mesh", "saps", "maps" or "mupps". If None, the model's network. Without one, MAPS for a
            directory of cases; for a mean atlas SAPS, and then MUPPS if that matches poorly.
        model: A directory made by `heartfit train`, or one of NAME_image and NAME_label files. If None, the shipped
            model for the image's modality.
        point: (3,) a point in the heart in LPS mm, for a heart that is not found automatically.
        box: (2, 3) opposite corners of a box around the heart, instead of `point`.
        series: Selects one of several stacks in a DICOM directory.
        confirm_spacing: Accepts a spacing of 1 mm in a header without an origin, which otherwise counts as lost.
        frame: The index of the one phase to label, from 0. If None, all phases.
        fusion: "vote", "patch" or "joint". If None, joint.
        similarity: "correlation" or "nmi", for the deformable registration. If None, correlation.
        localiser: "hough", "msl" for marginal space learning, or a directory made by `heartfit train localiser`. If
            None, hough.
        appearance: The appearance model that checks the labels: "shipped", "none", or a directory made by
            `heartfit train appearance`. If None, the shipped one, with any `model`.
        mesh_model: A directory made by `heartfit train whole-heart-mesh`. If None, the shipped mesh.
        shape_prior: For "mesh": "pca", "sparse", or an enlargement of the shape model. If None, vibration.
        detector: For "mesh": "boosted" or "simulated-search". If None, boosted.
        cases: Selects among a directory of cases, and maps their label values.
        progress: Called with a line of text at each stage, also from other threads.

    Returns:
        The labels, surfaces and mesh of each phase, with the scan attached.

    Raises:
        InputError: The input cannot be used, or shows no heart. The message names the cause and the remedy.
    """
    options = WholeHeartOptions.parse(
        method=method,
        model=model,
        point=point,
        box=box,
        frame=frame,
        confirm_spacing=confirm_spacing,
        fusion=fusion,
        similarity=similarity,
        localizer=localiser,
        appearance=appearance,
        mesh_model=mesh_model,
        shape_prior=shape_prior,
        detector=detector,
        cases=cases,
    )
    return segment_scan(read_scan(image, series, options.scan_type), options, progress)


@limit_blas_threads()
def segment_scan(scan: Scan, options: SegmentationOptions, progress: ProgressCallback = ignore_progress) -> Result:
    """Run the pipeline that `options` belong to. Every interface segments through this function."""
    check_scan_plausibility(scan, options.scan_type, options.confirm_spacing)
    result = _run_pipeline(scan, options, progress)
    if options.scan_type is ScanType.STACK:
        check_padding_is_unlabeled(scan, *(frame.bounding_box for frame in result.frames))
    return record_automatic_values(withhold_blank_frames(result, scan))


def _run_pipeline(scan: Scan, options: SegmentationOptions, progress: ProgressCallback) -> Result:
    if isinstance(options, MyocardiumOptions):
        from heartfit.myocardium.pipeline import run_myocardium_pipeline

        return run_myocardium_pipeline(scan, options, progress)
    from heartfit.whole_heart.pipeline import run_whole_heart_pipeline

    return run_whole_heart_pipeline(scan, options, progress)


@limit_blas_threads()
def propose_landmarks(image: ImageSource | Scan, frame: int = 0, model: PathName | None = None) -> np.ndarray:
    """Detect the six landmarks in one frame of a short-axis stack, and return them as (6, 3) LPS mm."""
    from heartfit.myocardium.pipeline import detect_frame_landmarks

    options = MyocardiumOptions.parse(frame=frame, model=model)
    return detect_frame_landmarks(read_scan(image, wanted=options.scan_type), options)
