"""The mesh topology that all hearts share, made from the labels of the anatomical template."""

import itertools
from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import ndimage
from scipy.cluster.vq import kmeans2
from scipy.spatial import KDTree

from heartfit.errors import InputError
from heartfit.geometry.arrays import dot, normalize_vectors
from heartfit.geometry.heart_mesh import VALVES, find_interface_triangles, select_enclosing_triangles
from heartfit.geometry.mesh import Mesh, build_adjacency_matrix, find_boundary_edges, find_unique_edges
from heartfit.image.volume import Volume
from heartfit.structures import AORTA, APPENDAGE, ARCH, BRANCHES, IVC, LA, LV, LV_WALL, RA, RV, SVC, TRUNK, VEINS
from heartfit.training.whole_heart.atlas.mean_atlas import smooth_labels
from heartfit.training.whole_heart.mesh.meshing import mesh_label_map
from heartfit.whole_heart.atlas.atlas import REGION_STAGES
from heartfit.whole_heart.mesh.model import LAST_CORE_LABEL, MeshTemplate

# Structures that are made to share an interface, by filling the gap between them.
FUSED_PAIRS = ((LV_WALL, RV), (LV_WALL, RA), (LV_WALL, LA), (LV_WALL, AORTA), (RA, LA))
# Structures that share an interface anatomically, other than at a valve.
CONTIGUOUS_PAIRS = ((LV, LV_WALL), (LA, VEINS), (LA, APPENDAGE), (RA, SVC), (RA, IVC), (AORTA, ARCH), (TRUNK, BRANCHES))
MAX_FILLED_GAP_MM = 6.0
# Between any other two structures.
MIN_GAP_MM = 2.6
EDGE_LENGTH_MM = 4.5
MAX_WALL_LINK_MM = 16.0
MAX_GAP_LINK_MM = 7.0
WALL_LINK_WEIGHT = 0.3
GAP_LINK_WEIGHT = 0.1
# Between a link and the inward normal at each of its ends.
MIN_LINK_COSINE = 0.6
TRIANGLES_PER_REGION = 220
BLENDING_ITERATION_COUNT = 12


def build_mesh_template(labels: Volume) -> tuple[MeshTemplate, np.ndarray]:
    """Return the template and the (N, 3) positions of its points in `labels`, in mm."""
    for separated_labels in generate_separated_labels(labels):
        if labeled_mesh := mesh_label_map(separated_labels, EDGE_LENGTH_MM):
            break
    else:
        raise InputError(
            f"The anatomical template has details too fine for edges of {EDGE_LENGTH_MM} mm. "
            "Check the label maps from which it was built."
        )
    mesh, face_labels = _sort_mesh(*labeled_mesh)
    wall_links = _find_links(mesh, face_labels, LV_WALL.label, MAX_WALL_LINK_MM)
    gap_links = _find_links(mesh, face_labels, 0, MAX_GAP_LINK_MM)
    template = MeshTemplate(
        triangles=mesh.triangles,
        face_labels=face_labels,
        regions=_cluster_regions(mesh, face_labels),
        links=np.vstack([wall_links, gap_links]),
        link_weights=np.repeat([WALL_LINK_WEIGHT, GAP_LINK_WEIGHT], [len(wall_links), len(gap_links)]),
        blend_weights=_compute_blend_weights(mesh, face_labels),
        landmark_indices=_find_landmark_indices(mesh, face_labels),
    )
    return template, mesh.points


def generate_separated_labels(labels: Volume) -> Iterator[Volume]:
    """Yield versions of `labels` in which two structures either share an interface or have a gap, wider each time."""
    values = labels.values.copy()
    label_values = np.unique(labels.values[labels.values > 0]).tolist()

    @cache
    def compute_distances_mm(label: int) -> np.ndarray:
        """The distance to a label, as `values` was at the first call since the cache was cleared."""
        return ndimage.distance_transform_edt(values != label, labels.grid.spacing)

    for first, second in FUSED_PAIRS:
        first_distances = compute_distances_mm(first.label)
        second_distances = compute_distances_mm(second.label)
        gap = (values == 0) & (first_distances + second_distances < MAX_FILLED_GAP_MM)
        values[gap] = np.where(first_distances <= second_distances, first.label, second.label)[gap]

    adjacent_pairs = [set(pair) for pair in VALVES.values()]
    adjacent_pairs += [{first.label, second.label} for first, second in (*FUSED_PAIRS, *CONTIGUOUS_PAIRS)]
    pairs_to_separate = [
        pair
        for pair in itertools.combinations(label_values, 2)
        if set(pair) not in adjacent_pairs and LV.label not in pair
    ]
    gap_mm = MIN_GAP_MM
    # Smoothing may close a gap again. The next iteration then cuts it wider.
    while pairs_to_separate:
        compute_distances_mm.cache_clear()
        for kept_label, eroded_label in pairs_to_separate:
            values[(values == eroded_label) & (compute_distances_mm(kept_label) < gap_mm)] = 0
        values = smooth_labels(smooth_labels(values))
        yield Volume(values.copy(), labels.grid)
        gap_mm += labels.grid.spacing.min()
        neighbor_labels = {label: values[ndimage.maximum_filter(values == label, 3)] for label in label_values}
        pairs_to_separate = [pair for pair in pairs_to_separate if pair[1] in neighbor_labels[pair[0]]]


def _sort_mesh(mesh: Mesh, face_labels: np.ndarray) -> tuple[Mesh, np.ndarray]:
    """Put the core structures' points first, and sort the triangles by interface and then by height.

    Every n-th triangle is then a uniform sample.
    """
    triangle_order = np.lexsort([mesh.compute_centroids()[:, 2], face_labels[:, 1], face_labels[:, 0]])
    triangles = mesh.triangles[triangle_order]
    face_labels = face_labels[triangle_order]
    is_core_point = np.isin(np.arange(len(mesh.points)), triangles[face_labels[:, 0] <= LAST_CORE_LABEL])
    point_order = np.argsort(~is_core_point, kind="stable")
    return Mesh(mesh.points[point_order], np.argsort(point_order)[triangles]), face_labels


def _find_links(mesh: Mesh, face_labels: np.ndarray, label: int, max_length_mm: float) -> np.ndarray:
    """Return (links, 2) pairs: each point of a label's surface with the nearest that faces it across the label."""
    surface = Mesh(mesh.points, select_enclosing_triangles(mesh.triangles, face_labels, [label]))
    inward_normals = -surface.compute_vertex_normals()
    pairs = KDTree(mesh.points).query_pairs(max_length_mm, output_type="ndarray")
    pairs = np.vstack([pairs, pairs[:, ::-1]])
    vectors = mesh.points[pairs[:, 1]] - mesh.points[pairs[:, 0]]
    cosines = dot(inward_normals[pairs], normalize_vectors(vectors)[:, None]) * (1, -1)
    is_facing = cosines.min(axis=1) >= MIN_LINK_COSINE
    pairs = pairs[is_facing][np.argsort(dot(vectors, vectors)[is_facing], kind="stable")]
    _, shortest_indices = np.unique(pairs[:, 0], return_index=True)
    return np.unique(np.sort(pairs[shortest_indices], axis=1), axis=0)


def _cluster_regions(mesh: Mesh, face_labels: np.ndarray) -> np.ndarray:
    """Return each triangle's region index, from k-means on position and normal within each interface."""
    features = np.hstack(
        [mesh.compute_centroids() / EDGE_LENGTH_MM, 2 * normalize_vectors(mesh.compute_area_vectors())]
    )
    regions = np.zeros(len(face_labels), int)
    region_count = 0
    for interface in np.unique(face_labels, axis=0):
        members = np.flatnonzero(find_interface_triangles(face_labels, *interface))
        cluster_count = max(round(len(members) / TRIANGLES_PER_REGION), 1)
        initial_centroids = features[members[np.linspace(0, len(members) - 1, cluster_count).astype(int)]]
        _, cluster_indices = kmeans2(features[members], initial_centroids, iter=30, minit="matrix")
        regions[members] = region_count + cluster_indices
        region_count += cluster_count
    return np.unique(regions, return_inverse=True)[1]


def _compute_blend_weights(mesh: Mesh, face_labels: np.ndarray) -> np.ndarray:
    """Return the (points, parts) weight of each part's affine transform, diffused across the parts' borders."""
    parts = REGION_STAGES[-1]
    weights = np.zeros((len(mesh.points), len(parts)))
    for part_index, structures in enumerate(parts):
        touches_part = np.isin(face_labels, [structure.label for structure in structures]).any(axis=1)
        weights[mesh.triangles[touches_part], part_index] = 1
    adjacency = build_adjacency_matrix(find_unique_edges(mesh.triangles)[0], len(weights))
    for _ in range(BLENDING_ITERATION_COUNT):
        weights = adjacency @ (weights / weights.sum(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def _find_landmark_indices(mesh: Mesh, face_labels: np.ndarray) -> np.ndarray:
    """Return the points of `VERTEX_LANDMARK_NAMES`.

    Each apex is the point farthest from its inflow valve. The insertions lie halfway along the LV.
    """
    points = mesh.points

    def find_interface_points(first_label: int, second_label: int) -> np.ndarray:
        return np.unique(mesh.triangles[find_interface_triangles(face_labels, first_label, second_label)])

    def find_farthest_point(candidates: np.ndarray, position: np.ndarray) -> int:
        return int(candidates[np.linalg.norm(points[candidates] - position, axis=1).argmax()])

    mitral_center = points[find_interface_points(*VALVES["Mitral valve"])].mean(axis=0)
    tricuspid_center = points[find_interface_points(*VALVES["Tricuspid valve"])].mean(axis=0)
    epicardial_apex = find_farthest_point(find_interface_points(LV_WALL.label, 0), mitral_center)
    endocardial_apex = find_farthest_point(find_interface_points(LV.label, LV_WALL.label), mitral_center)
    rv_apex = find_farthest_point(find_interface_points(RV.label, 0), tricuspid_center)

    septum = mesh.triangles[find_interface_triangles(face_labels, RV.label, LV_WALL.label)]
    rim = find_boundary_edges(septum)[:, 0]
    long_axis = points[epicardial_apex] - mitral_center
    midplane_distances = np.abs((points[rim] - mitral_center) @ long_axis / (long_axis @ long_axis) - 0.5)
    is_superior = points[rim, 2] > points[np.unique(septum), 2].mean()
    insertions = [rim[side][midplane_distances[side].argmin()] for side in (is_superior, ~is_superior)]
    return np.array([epicardial_apex, endocardial_apex, rv_apex, *insertions])
