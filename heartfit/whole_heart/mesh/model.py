"""The whole-heart mesh model: one template for every heart, with its shape model and its boundary detectors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from heartfit.geometry.heart_mesh import (
    MESH_STRUCTURES,
    VALVES,
    VERTEX_LANDMARK_NAMES,
    HeartMesh,
    find_interface_triangles,
)
from heartfit.geometry.mesh import Mesh, build_adjacency_matrix, find_boundary_edges, find_unique_edges
from heartfit.geometry.shape_model import ShapeModel
from heartfit.io.models import read_model
from heartfit.result.metadata import ModelIdentity

MESH_MODEL_KIND = "whole-heart-mesh"
# The quantization of the stored modes and training shapes.
UNITS_PER_MM = 64
LAST_CORE_LABEL = max(structure.label for structure in MESH_STRUCTURES)


@dataclass(frozen=True, eq=False)
class MeshTemplate:
    """The topology that all hearts share. The triangles and points of the seven main structures, the core, come first.

    Attributes:
        triangles: (T, 3) vertex indices.
        face_labels: (T, 2) the label values inside and outside each triangle.
        regions: (T,) the index of each triangle's patch, which lies within one wall.
        links: (L, 2) pairs of vertices across the LV wall and across narrow gaps.
        link_weights: (L,) the weight of each link, relative to 1 for an edge.
        blend_weights: (N, parts) the weight of each part's affine transform at each vertex.
        landmark_indices: The vertices of `VERTEX_LANDMARK_NAMES`.
    """

    triangles: np.ndarray
    face_labels: np.ndarray
    regions: np.ndarray
    links: np.ndarray
    link_weights: np.ndarray
    blend_weights: np.ndarray
    landmark_indices: np.ndarray

    @property
    def point_count(self) -> int:
        return len(self.blend_weights)

    @cached_property
    def core(self) -> "MeshTemplate":
        """The template of the seven main structures, closed where the other structures attach."""
        is_core_triangle = self.face_labels[:, 0] <= LAST_CORE_LABEL
        triangles = self.triangles[is_core_triangle]
        face_labels = self.face_labels[is_core_triangle]
        point_count = triangles.max() + 1
        is_core_link = self.links.max(axis=1) < point_count
        return MeshTemplate(
            triangles=triangles,
            face_labels=np.where(face_labels <= LAST_CORE_LABEL, face_labels, 0),
            regions=self.regions[is_core_triangle],
            links=self.links[is_core_link],
            link_weights=self.link_weights[is_core_link],
            blend_weights=self.blend_weights[:point_count],
            landmark_indices=self.landmark_indices,
        )

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """(N, N) 1 for each edge."""
        return build_adjacency_matrix(find_unique_edges(self.triangles)[0], self.point_count)

    @cached_property
    def connection_weights(self) -> sparse.csr_array:
        """(N, N) symmetric weights of the edges and links."""
        directed_links = sparse.csr_array((self.link_weights, tuple(self.links.T)), self.adjacency.shape)
        return self.adjacency + directed_links + directed_links.T

    @cached_property
    def laplacian(self) -> sparse.csr_array:
        """(N, N) graph Laplacian of `connection_weights`."""
        return sparse.csr_array(csgraph.laplacian(self.connection_weights))

    def build_heart_mesh(self, points: np.ndarray) -> HeartMesh:
        """Return the core at the (N, 3) `points`, with its landmarks."""
        core = self.core
        landmarks = {}
        for valve_name, valve_labels in VALVES.items():
            valve_triangles = core.triangles[find_interface_triangles(core.face_labels, *valve_labels)]
            landmarks[valve_name] = _compute_polyline_centroid(points[find_boundary_edges(valve_triangles)])
        landmarks.update(zip(VERTEX_LANDMARK_NAMES, points[self.landmark_indices], strict=True))
        return HeartMesh(Mesh(points[: core.point_count], core.triangles), core.face_labels, landmarks)


@dataclass(frozen=True, eq=False)
class MeshModel:
    """A template with its statistics.

    Attributes:
        shape: The mean and the principal modes of the vertices, in mm.
        arrays: All stored arrays, from which each detector reads its own.
    """

    identity: ModelIdentity
    template: MeshTemplate
    shape: ShapeModel
    arrays: Mapping[str, np.ndarray]

    @cached_property
    def core(self) -> "MeshModel":
        """The model of the seven main structures."""
        point_count = self.template.core.point_count
        shape = ShapeModel(self.shape.mean[:point_count], self.shape.modes[:, :point_count])
        return replace(self, template=self.template.core, shape=shape)

    @cached_property
    def training_shapes(self) -> np.ndarray:
        """(hearts, N, 3) vertices in mm, aligned to the mean."""
        return self.shape.mean + self.arrays["examples"][:, : len(self.shape.mean)] / UNITS_PER_MM


@cache
def load_shipped_mesh_model() -> MeshModel:
    """Load the mesh model that ships with HeartFit, once per process."""
    return deserialize_mesh_model(*read_model(MESH_MODEL_KIND))


def load_mesh_model(directory: Path) -> MeshModel:
    """Load a directory made by `heartfit train whole-heart-mesh`."""
    return deserialize_mesh_model(*read_model(MESH_MODEL_KIND, directory))


def serialize_mesh_model(
    template: MeshTemplate, shape: ShapeModel, training_shapes: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the stored arrays, except the detectors'. `training_shapes` (hearts, N, 3) are aligned to the mean."""
    return {
        "triangles": template.triangles.astype(np.uint16),
        "sides": template.face_labels.astype(np.uint8),
        "regions": template.regions.astype(np.uint8),
        "links": template.links.astype(np.uint16),
        "link_weights": template.link_weights.astype(np.float16),
        "blend": template.blend_weights.astype(np.float16),
        "marks": template.landmark_indices.astype(np.uint16),
        "mean": shape.mean.astype(np.float32),
        "modes": np.rint(shape.modes * UNITS_PER_MM).astype(np.int16),
        "examples": np.rint((training_shapes - shape.mean) * UNITS_PER_MM).astype(np.int16),
    }


def deserialize_mesh_model(identity: ModelIdentity, arrays: Mapping[str, np.ndarray]) -> MeshModel:
    """Build a model from the arrays of `serialize_mesh_model`, and those of its detectors."""
    template = MeshTemplate(
        triangles=arrays["triangles"].astype(int),
        face_labels=arrays["sides"],
        regions=arrays["regions"],
        links=arrays["links"].astype(int),
        link_weights=arrays["link_weights"].astype(float),
        blend_weights=arrays["blend"].astype(float),
        landmark_indices=arrays["marks"].astype(int),
    )
    shape = ShapeModel(arrays["mean"].astype(float), arrays["modes"] / UNITS_PER_MM)
    return MeshModel(identity, template, shape, arrays)


def _compute_polyline_centroid(segments: np.ndarray) -> np.ndarray:
    """Return the length-weighted centroid of (E, 2, 3) line segments."""
    lengths = np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1)
    return np.average(segments.mean(axis=1), axis=0, weights=lengths)
