"""Fits the mesh template to labeled hearts, and learns a shape model from the corresponding points."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from heartfit.geometry.procrustes import align_shape
from heartfit.geometry.shape_model import ShapeModel, fit_shape_model
from heartfit.image.volume import Volume
from heartfit.training.whole_heart.atlas.matching import register_to_labels
from heartfit.training.whole_heart.model_labeling import UNFINISHED_IDENTITY
from heartfit.whole_heart.atlas.atlas import Atlas
from heartfit.whole_heart.mesh.fit import fit_mesh
from heartfit.whole_heart.mesh.label_fit import LabelBoundaryDetector
from heartfit.whole_heart.mesh.model import MeshModel, MeshTemplate, serialize_mesh_model
from heartfit.whole_heart.mesh.schedules import MeshFitSchedule, MeshFitStage
from heartfit.whole_heart.mesh.untangling import untangle_mesh

EXPLAINED_VARIANCE_FRACTION = 0.98
# Registration has already placed the mesh, so only single points move.
REFINEMENT_SCHEDULE = MeshFitSchedule(
    (
        MeshFitStage("points", iteration_count=3, step_mm=1.2, search_radius=5, stride=1, prior_weight=4.0),
        MeshFitStage("points", iteration_count=3, step_mm=0.6, search_radius=6, stride=1, prior_weight=1.0),
    )
)


def fit_template_to_labels(
    template: MeshTemplate,
    atlas_points: np.ndarray,
    atlas: Atlas,
    labels: Volume,
    to_case_labels: Mapping[int, int],
    ignored_labels: Collection[int] = (),
) -> np.ndarray:
    """Warp the template's points from an atlas to a label map, and fit them to its boundaries.

    Args:
        template: The mesh's topology.
        atlas_points: (N, 3) positions of the template's points in `atlas`, in mm.
        atlas: Only its labels are used.
        labels: The case's label map.
        to_case_labels: Maps the atlas's label values to the case's, where they differ.
        ignored_labels: The atlas's labels that the case lacks.

    Returns:
        (N, 3) positions in the case, in mm.
    """
    warp = register_to_labels(atlas, labels, to_case_labels, list(ignored_labels))
    warped_points = untangle_mesh(warp.transform_points(atlas_points).astype(float), atlas_points, template)
    model = MeshModel(UNFINISHED_IDENTITY, template, ShapeModel(warped_points, np.zeros((1, *atlas_points.shape))), {})
    mapping = {label: to_case_labels.get(label, label) for label in atlas.label_values if label not in ignored_labels}
    detector = LabelBoundaryDetector.from_labels(labels, template.face_labels, mapping)
    return untangle_mesh(fit_mesh(model, warped_points, detector, REFINEMENT_SCHEDULE), warped_points, template)


def build_shape_model_arrays(
    template: MeshTemplate, reference_points: np.ndarray, shapes: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the stored arrays of a shape model of `shapes` (hearts, N, 3).

    The model has the pose and size of `reference_points` (N, 3), and its mean does not intersect itself.
    """
    shapes = np.array([align_shape(shape, reference_points) for shape in shapes])
    shape_model = fit_shape_model(shapes, EXPLAINED_VARIANCE_FRACTION)
    shape_model = replace(shape_model, mean=untangle_mesh(shape_model.mean, reference_points, template))
    aligned_shapes = np.array([align_shape(shape, shape_model.mean) for shape in shapes])
    return serialize_mesh_model(template, shape_model, aligned_shapes)
