"""Whole-heart segmentation by fitting the mesh to the image's boundaries.

The atlas only localizes the heart, and scores the fitted mesh for the quality checks.
"""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache

import numpy as np

from heartfit.errors import ModelError, NoHeartError
from heartfit.geometry.grid import compute_bounding_box
from heartfit.geometry.heart_mesh import extract_enclosing_surface, voxelize_on_grid
from heartfit.geometry.label_surface import extract_label_surfaces
from heartfit.geometry.mesh import Mesh
from heartfit.image.filters import apply_gaussian_filter
from heartfit.image.scan import Scan
from heartfit.image.volume import Volume
from heartfit.options import MeshDetectorType, ProgressCallback, WholeHeartMethod, WholeHeartOptions
from heartfit.registration.warp import Warp
from heartfit.structures import AORTA, APPENDAGE, ARCH, get_structure
from heartfit.whole_heart.atlas.atlas import Atlas
from heartfit.whole_heart.atlas.model import WholeHeartModel
from heartfit.whole_heart.atlas.propagation import (
    SCORING_STRIDE,
    AtlasRegistration,
    MovingImage,
    align_atlas,
    score_registration,
)
from heartfit.whole_heart.labeling.ascending_aorta import extend_ascending_aorta
from heartfit.whole_heart.localization.cropping import PADDING_HU, extract_frame_volume
from heartfit.whole_heart.localization.search import LocalizationResult, build_no_heart_error, is_heart, localize_heart
from heartfit.whole_heart.mesh.detectors.factory import build_boundary_detector
from heartfit.whole_heart.mesh.fit import fit_mesh
from heartfit.whole_heart.mesh.initialization import downsample_labels, has_enough_chambers
from heartfit.whole_heart.mesh.label_fit import fit_mesh_to_labels
from heartfit.whole_heart.mesh.model import MeshModel
from heartfit.whole_heart.mesh.priors.factory import get_shape_prior
from heartfit.whole_heart.mesh.schedules import ATLAS_SCHEDULE, IMAGE_SCHEDULE, MeshFitSchedule
from heartfit.whole_heart.mesh.untangling import untangle_mesh
from heartfit.whole_heart.quality.checks import OPEN_ENDED_STRUCTURES, assess_quality
from heartfit.whole_heart.segmentation import FrameSegmentation
from heartfit.whole_heart.settings import WholeHeartSettings

logger = logging.getLogger(__name__)

# The narrow and the wide kernel that interpolate the vertices' displacements to a field.
DISPLACEMENT_SIGMAS_VOXELS = (1.0, 4.0)
WIDE_KERNEL_WEIGHT = 0.02
# Unlike the atlas's own deformation, the mesh does not maximize the similarity, and reaches this much less.
SIMILARITY_ALLOWANCE = 0.05
NORMAL_ANATOMY_MESSAGE = (
    "The mesh fits only hearts with the usual chambers and connections: for others, choose another `method`."
)


def segment_with_mesh(
    scan: Scan,
    frame_index: int,
    atlas_model: WholeHeartModel,
    mesh_model: MeshModel,
    options: WholeHeartOptions,
    settings: WholeHeartSettings,
    progress: ProgressCallback,
) -> FrameSegmentation:
    """Segment one frame with the deformable mesh, and check the labels.

    Raises:
        ModelError: An atlas has fewer than two chambers.
        NoHeartError: The fitted mesh does not match the image.
    """
    if not all(has_enough_chambers(atlas.label_values) for atlas in atlas_model.atlases):
        raise ModelError("`method='mesh'` starts from atlases with two chambers or more. Omit `model` or `method`.")
    template = mesh_model.template
    schedule = replace(IMAGE_SCHEDULE, prior=options.shape_prior or IMAGE_SCHEDULE.prior)
    with ThreadPoolExecutor(1) as executor:
        # Fill both caches while the heart is being localized.
        executor.submit(get_shape_prior, schedule.prior, mesh_model)
        executor.submit(_get_atlas_points, atlas_model.atlases[0], mesh_model)
        localization = localize_heart(extract_frame_volume(scan, frame_index), atlas_model, options, settings, progress)

    progress("Fitting the mesh")
    detector_type = options.detector or MeshDetectorType.BOOSTED
    points, registration = _fit_mesh_to_image(localization, mesh_model, detector_type, schedule, settings)
    noise_allowance = settings.noise_allowance / registration.atlas.image_count
    similarity = registration.similarity + noise_allowance + SIMILARITY_ALLOWANCE
    logger.info("The mesh reached a similarity of %.3f", similarity)
    if not is_heart(registration, similarity, localization, settings):
        raise NoHeartError(f"{build_no_heart_error(atlas_model.modality, localization.hint)} {NORMAL_ANATOMY_MESSAGE}")

    progress("Labelling")
    points = untangle_mesh(points, mesh_model.shape.mean, template)
    mesh = Mesh(points + localization.origin, template.triangles)
    face_labels = template.face_labels
    structures = tuple(map(get_structure, np.unique(face_labels[:, 0]).tolist()))
    has_padding = localization.moving_image.padding is not None
    with ThreadPoolExecutor(1) as executor:
        labels_future = executor.submit(_voxelize_on_scan, mesh, face_labels, scan, frame_index, has_padding)
        quality = assess_quality(
            registrations=[registration],
            similarity=similarity,
            localization=localization,
            labels=_voxelize_on_crop(Mesh(points, template.triangles), face_labels, localization.moving_image),
            structures=structures,
            prior_structures=(*OPEN_ENDED_STRUCTURES, APPENDAGE),
            appearance=options.appearance,
            settings=settings,
        )
    surfaces = {
        structure.key: extract_enclosing_surface(mesh, face_labels, [structure.label]) for structure in structures
    }
    labels = labels_future.result()
    if ARCH in structures:
        # The labels divide the aorta elsewhere than the template does.
        surfaces |= extract_label_surfaces(labels, scan.grid, (AORTA, ARCH), interpolate_slices=True)
    return FrameSegmentation(
        method=WholeHeartMethod.MESH,
        structures=structures,
        labels=labels,
        surfaces=surfaces,
        quality=quality,
        heart=template.build_heart_mesh(mesh.points),
    )


def _fit_mesh_to_image(
    localization: LocalizationResult,
    model: MeshModel,
    detector_type: MeshDetectorType,
    schedule: MeshFitSchedule,
    settings: WholeHeartSettings,
) -> tuple[np.ndarray, AtlasRegistration]:
    """Return the (N, 3) vertices in the crop's coordinates, and the atlas registration that they imply."""
    atlas = localization.registration.atlas
    image = localization.moving_image
    affine_warp = align_atlas(atlas, image, localization.registration.warp, settings).warp
    atlas_points = _get_atlas_points(atlas, model)
    detector = build_boundary_detector(detector_type, model, localization.modality, image)
    points = fit_mesh(model, atlas_points @ affine_warp.matrix.T + affine_warp.translation, detector, schedule)
    return points, score_registration(atlas, image, _interpolate_warp(atlas, affine_warp, atlas_points, points))


@lru_cache(maxsize=2)
def _get_atlas_points(atlas: Atlas, model: MeshModel) -> np.ndarray:
    """Return the (N, 3) vertices of the mesh fitted to the atlas's labels."""
    return fit_mesh_to_labels(model, atlas.labels, downsample_labels(atlas.labels), ATLAS_SCHEDULE)


def _voxelize_on_crop(mesh: Mesh, face_labels: np.ndarray, image: MovingImage) -> Volume:
    labels = voxelize_on_grid(mesh, face_labels, image.image.grid)
    if image.padding:
        labels[image.padding.values] = 0
    extend_ascending_aorta(labels, image.image.grid)
    return Volume(labels, image.image.grid)


def _voxelize_on_scan(
    mesh: Mesh, face_labels: np.ndarray, scan: Scan, frame_index: int, has_padding: bool
) -> np.ndarray:
    labels = voxelize_on_grid(mesh, face_labels, scan.grid)
    if has_padding and (box := compute_bounding_box(labels)):
        labels[box][scan.voxels[frame_index][box] < PADDING_HU] = 0
    extend_ascending_aorta(labels, scan.grid)
    return labels


def _interpolate_warp(atlas: Atlas, affine_warp: Warp, atlas_points: np.ndarray, points: np.ndarray) -> Warp:
    """Return a warp that maps `atlas_points` near `points`, by normalized convolution of their displacements."""
    grid = atlas.build_grid(SCORING_STRIDE)
    displacements = (points - affine_warp.translation) @ np.linalg.inv(affine_warp.matrix).T - atlas_points
    voxel_indices = np.rint(grid.to_index(atlas_points)).astype(int)
    flat_indices = np.ravel_multi_index(tuple(voxel_indices.T), grid.shape, mode="clip")
    # Three displacement components, and the vertex count that normalizes them.
    channels = (*displacements.T, np.ones(len(displacements)))
    sums = np.reshape([np.bincount(flat_indices, values, np.prod(grid.shape)) for values in channels], (4, *grid.shape))
    narrow, wide = (apply_gaussian_filter(sums, sigma) for sigma in DISPLACEMENT_SIGMAS_VOXELS)
    smoothed = narrow + WIDE_KERNEL_WEIGHT * wide
    return replace(affine_warp, field=Volume(smoothed[:3] / (smoothed[3] + np.float32(1e-6)), grid))
