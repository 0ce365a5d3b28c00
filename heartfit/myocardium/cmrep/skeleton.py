"""The topology of the medial model: three sheets that meet in a seam, and the boundary surfaces around them.

A *site* is a vertex of the subdivided skeleton together with a sheet that contains it. Each site has two *spokes*,
with the index side * site_count + site. A boundary vertex is the tip of one spoke or, at the seam, of two spokes that
must coincide. The base is left open, because short-axis stacks end in a flat cut.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from heartfit.geometry.mesh import bridge_edges, build_adjacency_matrix, find_boundary_edges, find_unique_edges
from heartfit.geometry.subdivision import build_limit_surface, subdivide_triangles
from heartfit.structures import LV, LV_WALL, RV, RV_WALL

LV_SHEET, SEPTAL_SHEET, RV_SHEET = range(3)
LV_ENDOCARDIUM, RV_ENDOCARDIUM, EPICARDIUM = range(3)
INNER, OUTER = range(2)
# A shell encloses a cavity or, under the label of the LV wall, the LV together with its wall.
SHELLS = (LV.label, RV.label, LV_WALL.label)
# The boundary surface on which the spokes of each side and sheet end.
SURFACE_BY_SIDE_AND_SHEET = np.array(
    [[LV_ENDOCARDIUM, LV_ENDOCARDIUM, RV_ENDOCARDIUM], [EPICARDIUM, RV_ENDOCARDIUM, EPICARDIUM]]
)


class Skeleton:
    """The index arrays and linear maps that follow from the control mesh. They do not depend on its positions.

    Attributes:
        control_triangles: (triangles, 3) indices of control points.
        control_sheets: (triangles,) the sheet of each.
        control_edges: (edges, 2) indices of control points.
        control_rim: The control points on the open edge at the base.
        control_seam: The control points that all three sheets share.
        control_count: The number of control points.
        banded_order: A permutation of the control points in which neighbors have similar indices.
        triangles: (T, 3) the once-subdivided mesh, with V vertices.
        sheets: (T,) the sheet of each triangle.
        site_count: The number of sites, S.
        site_vertices: (S,) the vertex of each site.
        site_sheets: (S,) the sheet of each site.
        vertex_sites: (V,) the first site of each vertex.
        site_triangles: (T, 3) `triangles` as site indices.
        jets: Sparse (3 S, control points). Rows 3 s, 3 s + 1 and 3 s + 2 give site s's value and two tangents.
        flat_jets: The same map between the flattened arrays of four components.
        boundary_surfaces: (B,) the surface of each of the B boundary vertices.
        boundary_vertices: (B,) the skeleton vertex of each.
        boundary_spokes: (B, 2) the spokes of each; the same spoke twice, except at the seam.
        seam_spokes: The rows of `boundary_spokes` at the seam.
        boundary_triangles: (2, T, 3) by side, with the corners in the skeleton's order on both sides.
        shells: By label, the outward-facing triangles of each shell.
        shell_vertices: By label, the boundary vertices of each shell.
        rv_wall: The triangles that enclose the RV wall.
        wall: The triangles that enclose all three sheets.
        extruded_shells: By label, the shells and the RV wall, with the rim joined to a second set of B vertices.
        rim_strip: The triangles that join the rim of `wall` to the skeleton's vertices, which are indexed from B.
    """

    def __init__(self, control_triangles: np.ndarray, control_sheets: np.ndarray) -> None:
        self.control_triangles = control_triangles
        self.control_sheets = control_sheets
        self.control_edges, _, triangles_per_edge = find_unique_edges(control_triangles)
        self.control_rim = np.unique(self.control_edges[triangles_per_edge == 1])
        self.control_seam = np.unique(self.control_edges[triangles_per_edge == 3])
        self.control_count = int(control_triangles.max()) + 1
        adjacency = sparse.csr_array(build_adjacency_matrix(self.control_edges, self.control_count))
        self.banded_order = reverse_cuthill_mckee(adjacency, symmetric_mode=True)

        self.triangles, refinement = subdivide_triangles(control_triangles)
        self.sheets = control_sheets.repeat(4)
        limit = build_limit_surface(self.triangles, self.sheets)
        self.site_vertices = limit.site_vertices
        self.site_sheets = limit.site_sheets
        self.site_count = len(limit.site_vertices)
        self.vertex_sites = np.unique(limit.site_vertices, return_index=True)[1]
        vertex_count = len(self.vertex_sites)
        site_by_sheet_and_vertex = np.zeros((3, vertex_count), int)
        site_by_sheet_and_vertex[self.site_sheets, self.site_vertices] = np.arange(self.site_count)
        self.site_triangles = site_by_sheet_and_vertex[self.sheets[:, None], self.triangles]

        jets = sparse.csr_array(sparse.vstack([limit.position, limit.tangent_u, limit.tangent_v]) @ refinement)
        self.jets = jets[np.arange(3 * self.site_count).reshape(3, -1).T.ravel()]
        self.flat_jets = sparse.csr_array(sparse.kron(self.jets, sparse.eye_array(4), format="csr"))

        # Spokes with the same surface and skeleton vertex end in the same boundary vertex.
        spoke_keys = (SURFACE_BY_SIDE_AND_SHEET[:, self.site_sheets] * vertex_count + self.site_vertices).ravel()
        boundary_keys, first_spokes, spoke_vertices = np.unique(spoke_keys, return_index=True, return_inverse=True)
        last_spokes = len(spoke_keys) - 1 - np.unique(spoke_keys[::-1], return_index=True)[1]
        boundary_count = len(boundary_keys)
        self.boundary_surfaces, self.boundary_vertices = np.divmod(boundary_keys, vertex_count)
        self.boundary_spokes = np.column_stack([first_spokes, last_spokes])
        self.seam_spokes = self.boundary_spokes[first_spokes != last_spokes]
        self.boundary_triangles = spoke_vertices.reshape(2, -1)[:, self.site_triangles]

        rv_root = self._build_rv_root()
        rv_inner_side = self._select_side(INNER, RV_SHEET)
        self.shells = {
            LV.label: self._select_side(INNER, LV_SHEET, SEPTAL_SHEET),
            RV.label: np.vstack([rv_inner_side, self._select_side(OUTER, SEPTAL_SHEET)[:, ::-1]]),
            LV_WALL.label: np.vstack([self._select_side(OUTER, LV_SHEET, SEPTAL_SHEET), rv_root]),
        }
        self.shell_vertices = {label: np.unique(shell) for label, shell in self.shells.items()}
        self.rv_wall = np.vstack([self._select_side(OUTER, RV_SHEET), rv_inner_side[:, ::-1], rv_root[:, ::-1]])
        self.wall = np.vstack([self.boundary_triangles[OUTER], self.boundary_triangles[INNER][:, ::-1]])
        self.extruded_shells = {
            label: _extrude_rim(shell, boundary_count)
            for label, shell in {**self.shells, RV_WALL.label: self.rv_wall}.items()
        }
        rim = find_boundary_edges(self.wall)
        self.rim_strip = bridge_edges(rim, boundary_count + self.boundary_vertices[rim])

    def _select_side(self, side: int, *sheets: int) -> np.ndarray:
        return self.boundary_triangles[side, np.isin(self.sheets, sheets)]

    def _build_rv_root(self) -> np.ndarray:
        """Build the triangle strip that separates the RV wall from the LV wall along the seam."""
        edges, _, triangles_per_edge = find_unique_edges(self.triangles)
        is_on_seam = np.isin(self.boundary_vertices, edges[triangles_per_edge == 3])
        free_wall_edges = find_boundary_edges(self._select_side(OUTER, LV_SHEET))
        seam_edges = free_wall_edges[is_on_seam[free_wall_edges].all(axis=1)]
        rv_vertices = np.flatnonzero(self.boundary_surfaces == RV_ENDOCARDIUM)
        rv_vertex_by_skeleton_vertex = np.zeros(len(self.vertex_sites), int)
        rv_vertex_by_skeleton_vertex[self.boundary_vertices[rv_vertices]] = rv_vertices
        return bridge_edges(seam_edges, rv_vertex_by_skeleton_vertex[self.boundary_vertices[seam_edges]])


def _extrude_rim(triangles: np.ndarray, vertex_count: int) -> np.ndarray:
    """Join the rim to a second set of `vertex_count` vertices."""
    rim = find_boundary_edges(triangles)
    return np.vstack([triangles, bridge_edges(rim, rim + vertex_count)])
