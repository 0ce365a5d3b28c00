"""A frame's endocardium and epicardium as a mesh whose points correspond between frames and patients.

A shape lies in the heart's own coordinates, in mm: x towards the RV, y towards the inferior wall and z towards the
apex. These axes are right-handed in a normal heart, and a mirrored scan gives the same shape as an unmirrored one.
"""

from functools import cache

import numpy as np

from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.heart_mesh import HeartMesh
from heartfit.geometry.mesh import Mesh
from heartfit.myocardium.cmrep.atoms import Atoms
from heartfit.myocardium.cmrep.skeleton import INNER, OUTER, Skeleton
from heartfit.myocardium.cmrep.template import build_ideal_heart
from heartfit.result.fit_state import MedialFitState
from heartfit.result.frame import Frame
from heartfit.structures import LV, LV_WALL, RV, RV_WALL

# (sheet, 2) labels inside and outside the boundary, for the LV free wall, the septum and the RV free wall.
FACE_LABELS_BY_SIDE = {
    INNER: np.array([(LV.label, LV_WALL.label), (LV.label, LV_WALL.label), (RV.label, RV_WALL.label)], np.uint8),
    OUTER: np.array([(LV_WALL.label, 0), (LV_WALL.label, RV.label), (RV_WALL.label, 0)], np.uint8),
}
# The medial model's y axis points towards the anterior wall.
MEDIAL_TO_SHAPE_AXES = np.diag([1.0, -1.0, 1.0])


def extract_shape(frame: Frame) -> HeartMesh | None:
    """Return the shape of a frame, without landmarks; None if it has no current model.

    A short-axis frame gives the boundary of its medial model, which is open at the base. A whole heart gives its mesh.
    """
    if frame.outdated:
        return None
    if isinstance(frame.state, MedialFitState):
        return _build_medial_shape(frame.state.parameters.control_points)
    return _build_whole_heart_shape(frame.heart) if frame.heart else None


@cache
def _get_skeleton() -> Skeleton:
    """Every trained short-axis model has the topology of the ideal heart."""
    return build_ideal_heart()[0]


def _build_medial_shape(control_points: np.ndarray) -> HeartMesh | None:
    skeleton = _get_skeleton()
    if len(control_points) != skeleton.control_count:
        return None
    triangles = np.vstack([skeleton.boundary_triangles[side] for side in FACE_LABELS_BY_SIDE])
    face_labels = np.vstack([labels[skeleton.sheets] for labels in FACE_LABELS_BY_SIDE.values()])
    mesh = Mesh(Atoms(skeleton, control_points).boundary, triangles)
    return HeartMesh(mesh.transform(MEDIAL_TO_SHAPE_AXES), face_labels, {})


def _build_whole_heart_shape(heart: HeartMesh) -> HeartMesh:
    landmarks = heart.landmarks
    origin = landmarks["Mitral valve"]
    apical = normalize_vectors(landmarks["Apex"] - origin)
    inferior = normalize_vectors(np.cross(apical, landmarks["Tricuspid valve"] - origin))
    septal = np.cross(inferior, apical)
    is_mirrored = inferior @ (landmarks["Inferior insertion"] - landmarks["Anterior insertion"]) < 0
    axes = np.array([septal, -inferior if is_mirrored else inferior, apical])
    return HeartMesh(Mesh(heart.mesh.points - origin, heart.mesh.triangles).transform(axes.T), heart.face_labels, {})
