"""Fits the mesh to a label map, whether it comes from the network, from atlases or from manual editing."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from heartfit.diagnostics import QualityWarning, WarningCode
from heartfit.geometry.grid import Grid
from heartfit.geometry.heart_mesh import HeartMesh
from heartfit.image.interpolation import compute_indices_3xn, is_in_bounds_3xn, take_nearest_3xn
from heartfit.image.volume import Volume
from heartfit.result.frame import Frame
from heartfit.structures import CHAMBERS
from heartfit.whole_heart.atlas.atlas import LABEL_VALUE_COUNT
from heartfit.whole_heart.mesh.boundary_search import BoundaryProbes
from heartfit.whole_heart.mesh.fit import fit_mesh
from heartfit.whole_heart.mesh.initialization import (
    MIRROR,
    downsample_labels,
    find_present_labels,
    has_enough_chambers,
    initialize_mesh_points,
    is_mirrored,
)
from heartfit.whole_heart.mesh.model import MeshModel, load_shipped_mesh_model
from heartfit.whole_heart.mesh.schedules import LABEL_SCHEDULE, MeshFitSchedule
from heartfit.whole_heart.mesh.untangling import untangle_mesh

logger = logging.getLogger(__name__)

# The number of samples on each side of a candidate.
WINDOW_STEPS = 2
MIN_DICE = 0.75


@dataclass(frozen=True, eq=False)
class LabelBoundaryDetector:
    """Scores a candidate by the labels on its two sides.

    Attributes:
        labels: The uint8 label map.
        label_votes: (triangles, 256) 1 for a label value that belongs inside a triangle, and -1 for one outside.
    """

    labels: Volume
    label_votes: np.ndarray

    @classmethod
    def from_labels(cls, labels: Volume, face_labels: np.ndarray, mapping: Mapping[int, int]) -> Self:
        """Build the detector of a label map.

        Args:
            labels: The label map.
            face_labels: (triangles, 2) the mesh's labels inside and outside each triangle.
            mapping: The mesh's label values to those of `labels`. The others are absent from the label map.
        """
        lookup = np.zeros(LABEL_VALUE_COUNT, int)
        lookup[list(mapping)] = list(mapping.values())
        inside_labels, outside_labels = lookup[face_labels].T
        # Any third label counts for the side that has the background.
        default_votes = (outside_labels > 0).astype(np.int8) - (inside_labels > 0)
        label_votes = np.repeat(default_votes, LABEL_VALUE_COUNT).reshape(-1, LABEL_VALUE_COUNT)
        rows = np.arange(len(face_labels))
        label_votes[rows, inside_labels] = 1
        label_votes[rows, outside_labels] = -1
        label_votes[inside_labels == outside_labels] = 0
        return cls(labels, label_votes)

    def __call__(self, probes: BoundaryProbes) -> np.ndarray:
        """Return (N, candidate_count) scores from -1 to 1."""
        sample_radius = probes.search_radius + WINDOW_STEPS
        grid = self.labels.grid
        indices = compute_indices_3xn(grid, probes.compute_points(np.arange(-sample_radius, sample_radius) + 0.5))
        row_starts = LABEL_VALUE_COUNT * probes.triangle_indices[:, None]
        votes = self.label_votes.take(row_starts + take_nearest_3xn(self.labels.values, indices))
        # The edge of the scan is not a boundary, so a candidate with a sample outside it scores 0.
        votes = np.where(is_in_bounds_3xn(grid.shape, indices), votes, np.float32(np.nan))
        windows = [votes[:, start : start + probes.candidate_count] for start in range(2 * WINDOW_STEPS)]
        scores = np.subtract(sum(windows[:WINDOW_STEPS]), sum(windows[WINDOW_STEPS:])) / len(windows)
        scores[np.isnan(scores)] = 0
        return scores


def attach_heart_mesh(frame: Frame, grid: Grid, model: MeshModel | None = None) -> Frame:
    """Fit the core of the mesh to a frame's labels.

    Args:
        frame: The labels, and the pose in which the heart was found, if any.
        grid: The grid of the labels.
        model: If None, the shipped mesh model.

    Returns:
        The frame with a new `heart`, which is None if the labels have fewer than two chambers. It has a
        `MESH_MISMATCH` warning if the mesh does not follow the labels.
    """
    model = (model or load_shipped_mesh_model()).core
    labels = Volume(np.ascontiguousarray(frame.labels), grid)
    warnings = tuple(warning for warning in frame.warnings if warning.code is not WarningCode.MESH_MISMATCH)
    is_empty = frame.bounding_box[0].stop == 0
    coarse_labels = labels if is_empty else downsample_labels(labels, frame.bounding_box)
    if not has_enough_chambers(find_present_labels(coarse_labels)):
        logger.debug("Frame %d has too few chambers for a mesh", frame.index)
        return replace(frame, heart=None, warnings=warnings)

    # A heart that contradicted its header's orientation is refitted in the pose in which it was found.
    pose = frame.whole_heart_state.pose
    if pose is None:
        pose = np.eye(3)
    if is_mirrored(_transform_volume(coarse_labels, pose), model):
        logger.debug("The labels of frame %d are mirrored", frame.index)
        pose = pose @ MIRROR
    points = fit_mesh_to_labels(model, _transform_volume(labels, pose), _transform_volume(coarse_labels, pose))
    points = untangle_mesh(points, model.shape.mean, model.template)
    heart = model.template.build_heart_mesh(points).transform(pose.T)
    return replace(frame, heart=heart, warnings=(*warnings, *_check_mesh_overlap(heart, coarse_labels)))


def fit_mesh_to_labels(
    model: MeshModel, labels: Volume, coarse_labels: Volume, schedule: MeshFitSchedule = LABEL_SCHEDULE
) -> np.ndarray:
    """Return the (N, 3) vertices fitted to `labels`. `coarse_labels` is their copy from `downsample_labels`."""
    mapping = {label: label for label in find_present_labels(coarse_labels)}
    detector = LabelBoundaryDetector.from_labels(labels, model.template.face_labels, mapping)
    return fit_mesh(model, initialize_mesh_points(coarse_labels, model), detector, schedule)


def _transform_volume(volume: Volume, matrix: np.ndarray) -> Volume:
    return Volume(volume.values, volume.grid.transform(matrix))


def _check_mesh_overlap(heart: HeartMesh, labels: Volume) -> list[QualityWarning]:
    """Return a warning if the Dice coefficient of any labeled chamber is below `MIN_DICE`."""
    mesh_values = heart.labels_on(labels.grid).ravel()
    label_values = labels.values.ravel()
    overlap_counts = np.bincount(mesh_values[mesh_values == label_values], minlength=LABEL_VALUE_COUNT)
    mesh_counts = np.bincount(mesh_values, minlength=LABEL_VALUE_COUNT)
    label_counts = np.bincount(label_values, minlength=LABEL_VALUE_COUNT)
    dice = 2 * overlap_counts / np.maximum(mesh_counts + label_counts, 1)
    present_labels = find_present_labels(labels)
    mismatched = [chamber for chamber in CHAMBERS if chamber.label in present_labels and dice[chamber.label] < MIN_DICE]
    if not mismatched:
        return []
    names = ", ".join(chamber.name for chamber in mismatched)
    text = f"The mesh departs from the labels of {names}. Check its landmarks, and the views that they give."
    return [QualityWarning(WarningCode.MESH_MISMATCH, text, mismatched[0].label)]
