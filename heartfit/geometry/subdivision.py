"""Loop subdivision (Loop 1987; Hoppe et al., SIGGRAPH 1994) of a mesh in which three sheets may share an edge.

An edge of two triangles lies within a sheet. Any other edge is a crease: a free edge (one triangle) or a seam
(three). Creases subdivide as cubic B-splines, and a vertex at which creases branch stays fixed. All operators
are sparse matrices that act on per-vertex values.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from heartfit.geometry.mesh import build_adjacency_matrix, find_unique_edges


@dataclass(frozen=True, eq=False)
class LimitSurface:
    """Operators that evaluate the limit surface at its sites.

    A site is a (sheet, vertex) pair, so a seam vertex has three sites. The normal at a site is the cross product
    of the tangents u and v.

    Attributes:
        site_vertices: (S,) vertex of each site.
        site_sheets: (S,) sheet of each site.
        position: (S, V) matrix that maps vertex values to limit values.
        tangent_u: (S, V) matrix for the first tangent. On a crease, it runs along the crease.
        tangent_v: (S, V) matrix for the second tangent. On a crease, it points into the sheet.
    """

    site_vertices: np.ndarray
    site_sheets: np.ndarray
    position: sparse.csr_array
    tangent_u: sparse.csr_array
    tangent_v: sparse.csr_array


def subdivide_triangles(triangles: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """Apply one step of subdivision to triangles (T, 3).

    Returns:
        The (4T, 3) new triangles, of which 4t to 4t + 3 replace triangle t, and the (V + E, V) matrix that maps
        values at the old vertices to the new ones. The old vertices keep their indices.
    """
    vertex_count = int(triangles.max()) + 1
    edges, edge_indices, triangle_counts = find_unique_edges(triangles)
    is_interior = triangle_counts == 2
    shape = (len(edges), vertex_count)
    endpoint_weights = np.where(is_interior, 3 / 8, 1 / 2).repeat(2)
    endpoint_rule = sparse.coo_array((endpoint_weights, (np.arange(len(edges)).repeat(2), edges.ravel())), shape)
    opposite_weights = np.where(is_interior[edge_indices], 1 / 8, 0).ravel()
    opposite_vertices = np.roll(triangles, 1, axis=1).ravel()
    opposite_rule = sparse.coo_array((opposite_weights, (edge_indices.ravel(), opposite_vertices)), shape)
    vertex_rule = _build_vertex_rule(triangles, to_limit=False)
    a, b, c = triangles.T
    ab, bc, ca = edge_indices.T + vertex_count
    new_triangles = np.array([[a, ab, ca], [b, bc, ab], [c, ca, bc], [ab, bc, ca]]).transpose(2, 0, 1).reshape(-1, 3)
    return new_triangles, sparse.csr_array(sparse.vstack([vertex_rule, endpoint_rule + opposite_rule]))


def build_limit_surface(triangles: np.ndarray, sheets: np.ndarray) -> LimitSurface:
    """Build the limit position and tangent operators of triangles (T, 3), which lie in the given `sheets` (T,)."""
    vertex_count = int(triangles.max()) + 1
    position = _build_vertex_rule(triangles, to_limit=True)
    is_fixed = position.diagonal() == 1
    successors: dict[tuple[int, int], dict[int, int]] = {}
    for sheet, (a, b, c) in zip(sheets.tolist(), triangles.tolist(), strict=True):
        for vertex, neighbor, next_neighbor in ((a, b, c), (b, c, a), (c, a, b)):
            successors.setdefault((sheet, vertex), {})[neighbor] = next_neighbor
    sites = sorted(successors)
    stencil_cache: dict[tuple[int, bool, bool], np.ndarray] = {}
    columns = []
    stencils = []
    for sheet, vertex in sites:
        ring, is_closed = _order_one_ring(successors[sheet, vertex])
        key = (len(ring), is_closed, bool(is_fixed[vertex]))
        if key not in stencil_cache:
            stencil_cache[key] = _build_tangent_stencils(*key)
        columns.append([vertex, *ring])
        stencils.append(stencil_cache[key])
    column_indices = np.concatenate(columns)
    row_starts = np.cumsum([0, *map(len, columns)])
    tangent_u, tangent_v = (
        sparse.csr_array((weights, column_indices, row_starts), (len(sites), vertex_count))
        for weights in np.hstack(stencils)
    )
    site_sheets, site_vertices = np.array(sites).T
    return LimitSurface(site_vertices, site_sheets, position[site_vertices], tangent_u, tangent_v)


def _build_vertex_rule(triangles: np.ndarray, *, to_limit: bool) -> sparse.csr_array:
    """Build the (V, V) matrix that moves each vertex by one step of subdivision, or to its limit position."""
    vertex_count = int(triangles.max()) + 1
    edges, _, triangle_counts = find_unique_edges(triangles)
    adjacency = build_adjacency_matrix(edges, vertex_count)
    crease_adjacency = build_adjacency_matrix(edges[triangle_counts != 2], vertex_count)
    valence = adjacency.sum(axis=1)
    crease_count = crease_adjacency.sum(axis=1)
    beta = np.where(valence == 3, 3 / 16, 3 / (8 * valence))
    if to_limit:
        interior_weight, crease_weight = 1 / (valence + 3 / (8 * beta)), 1 / 6
    else:
        interior_weight, crease_weight = beta, 1 / 8
    interior_weights = np.where(crease_count == 0, interior_weight, 0)
    crease_weights = np.where(crease_count == 2, crease_weight, 0)
    rule = sparse.diags_array(interior_weights) @ adjacency + sparse.diags_array(crease_weights) @ crease_adjacency
    return sparse.csr_array(rule + sparse.diags_array(1 - interior_weights * valence - crease_weights * crease_count))


def _order_one_ring(successors: dict[int, int]) -> tuple[list[int], bool]:
    """Return a vertex's neighbors in winding order, and whether they form a closed ring."""
    open_ends = successors.keys() - successors.values()
    is_closed = not open_ends
    ring = [min(open_ends or successors)]
    step_count = len(successors) - 1 if is_closed else len(successors)
    for _ in range(step_count):
        ring.append(successors[ring[-1]])
    return ring, is_closed


def _build_tangent_stencils(ring_size: int, is_closed: bool, is_corner: bool) -> np.ndarray:
    """Return (2, ring_size + 1) weights for tangents u and v: first of the vertex, then of its ring."""
    stencils = np.zeros((2, ring_size + 1))
    if is_closed:
        angles = 2 * np.pi * np.arange(ring_size) / ring_size
        stencils[0, 1:] = np.cos(angles)
        stencils[1, 1:] = np.sin(angles)
    elif is_corner or ring_size == 2:
        stencils[:, 0] = -1
        stencils[0, 1] = 1
        stencils[1, -1] = 1
    else:
        stencils[0, 1] = 1
        stencils[0, -1] = -1
        # The second row is the left eigenvector of the subdivision matrix that points into the sheet.
        angle = np.pi / (ring_size - 1)
        stencils[1, 1:] = np.sin(angle * np.arange(ring_size))
        stencils[1, [1, -1]] = (np.sin(angle) - stencils[1].sum()) / (1 + 2 * np.cos(angle))
        stencils[1, 0] = -stencils[1].sum()
    return stencils
