"""Copies of volumes that cannot be segmented directly. The originals are not modified."""

import itertools
import math
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import replace

import numpy as np
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkCommonTransforms import vtkAbstractTransform, vtkGeneralTransform
from vtkmodules.vtkImagingCore import vtkImageReslice

from heartfit.geometry.arrays import normalize_vectors
from heartfit.geometry.grid import Grid, crop_grid
from heartfit.image.scan import Scan
from heartfit.slicer_ui.scene import space, staging, volumes
from heartfit.slicer_ui.scene.nodes import Node
from heartfit.slicer_ui.scene.space import LPS_TO_RAS

# The size of the lattice on which a warped volume's bounds are estimated.
WARP_SAMPLES_PER_AXIS = 5
# VTK may hold the GIL while it resamples, so each call must be short even for an iteratively inverted warp.
RESAMPLING_BLOCK_VOXELS = 16_384


def needs_copy(volume: Node) -> bool:
    """Return whether `volume` is a multi-volume, or lies under a transform that is not rigid."""
    return volumes.is_multi_volume(volume) or not space.is_rigid(volume)


class VolumeCopy:
    """A copy in which a multi-volume is a sequence, and a transform that is not rigid is hardened.

    The constructor reads the nodes. `build_scan` accesses none, so it can run in the background thread.
    """

    def __init__(self, volume: Node) -> None:
        self._name = volume.GetName()
        self._transform_id = volume.GetTransformNodeID()
        self._from_world: vtkAbstractTransform | None = None
        self._is_canceled = False
        self._frames: Sequence[np.ndarray]
        if volumes.is_multi_volume(volume):
            self._name += " sequence"
            self._frames, self._grid = list(volumes.get_voxels(volume)), volumes.get_volume_grid(volume)
        else:
            image = volumes.export_image(volume)
            self._frames, self._grid = image.frames, image.grid
        self._header = _build_header(volume, self._grid)
        if not space.is_rigid(volume):
            self._read_transform(volume)

    def build_scan(self) -> Scan:
        """Copy the voxels. They are resampled only if the transform is nonlinear, or shears the grid.

        Raises:
            CancelledError: `cancel` was called during the resampling.
        """
        voxels = np.stack(self._frames) if self._from_world is None else self._resample_frames(self._from_world)
        scan = replace(self._header, voxels=voxels)
        staging.prefetch_scene_data(scan)
        return scan

    def cancel(self) -> None:
        """Make `build_scan` stop. It may be called from another thread."""
        self._is_canceled = True

    def add_to_scene(self, scan: Scan) -> Node:
        """Add the value of `build_scan` to the scene, and return its volume."""
        volume = volumes.add_scan(scan, self._name)
        volume.SetAndObserveTransformNodeID(self._transform_id)
        return volume

    def _read_transform(self, volume: Node) -> None:
        transform_node = volume.GetParentTransformNode()
        self._name += " hardened"
        self._transform_id = None
        # The first voxel, and its neighbor along each axis.
        basis_indices = np.vstack([np.zeros(3), np.eye(3)])
        basis_points = space.to_world(volume, self._grid.to_world(basis_indices)) * LPS_TO_RAS
        grid = Grid(self._grid.shape, basis_points[0], basis_points[1:] - basis_points[0])
        # The long-axis cines are not transformed, so they would no longer cross the stack where they should.
        self._header = replace(self._header, grid=grid, long_axis_cines=())
        if transform_node.IsTransformToWorldLinear() and space.is_orthonormal(normalize_vectors(grid.steps)):
            return
        self._header = replace(self._header, grid=_build_enclosing_grid(self._grid, transform_node), missing_slices=())
        from_world = vtkGeneralTransform()
        transform_node.GetTransformFromWorld(from_world)
        # The user may edit the scene's transform during the resampling.
        self._from_world = vtkGeneralTransform()
        transform_node.DeepCopyTransform(self._from_world, from_world)

    def _resample_frames(self, from_world: vtkAbstractTransform) -> np.ndarray:
        """Interpolate linearly on the header's grid. Points outside the volume get its minimum."""
        target = self._header.grid
        ras_to_ijk = space.build_ijk_to_ras(self._grid)
        ras_to_ijk.Invert()
        target_to_source = vtkGeneralTransform()
        for transform in (ras_to_ijk, from_world, space.build_ijk_to_ras(target)):
            target_to_source.Concatenate(transform)

        # With the frames as channels, the transform is evaluated once per voxel.
        channels = np.stack(self._frames, axis=-1)
        reslice = vtkImageReslice()
        reslice.SetInputData(staging.create_image_data(channels))
        reslice.SetResliceTransform(target_to_source)
        reslice.SetInterpolationModeToLinear()
        reslice.SetBackgroundLevel(float(channels.min()))
        reslice.SetOutputOrigin(0, 0, 0)
        reslice.SetOutputSpacing(1, 1, 1)
        slice_count, row_count, column_count = target.shape
        voxels = np.empty((len(self._frames), *target.shape), channels.dtype)
        block_row_count = math.ceil(RESAMPLING_BLOCK_VOXELS / column_count)
        for slice_index, start in itertools.product(range(slice_count), range(0, row_count, block_row_count)):
            if self._is_canceled:
                raise CancelledError
            stop = min(start + block_row_count, row_count)
            reslice.SetOutputExtent(0, column_count - 1, start, stop - 1, slice_index, slice_index)
            reslice.UpdateWholeExtent()
            block = vtk_to_numpy(reslice.GetOutput().GetPointData().GetScalars())
            voxels[:, slice_index, start:stop] = block.T.reshape(len(voxels), -1, column_count)
        return voxels


def _build_enclosing_grid(grid: Grid, transform_node: Node) -> Grid:
    """Return a grid with the steps of `grid` that contains the transformed grid."""
    to_world = vtkGeneralTransform()
    transform_node.GetTransformToWorld(to_world)
    fractions = np.argwhere(np.ones((WARP_SAMPLES_PER_AXIS,) * 3)) / (WARP_SAMPLES_PER_AXIS - 1)
    points_ras = grid.to_world(fractions * (np.array(grid.shape) - 1)) * LPS_TO_RAS
    transformed_ras = np.array([to_world.TransformPoint(point) for point in points_ras.tolist()])
    indices = np.rint(grid.to_index(transformed_ras * LPS_TO_RAS)).astype(int)
    starts = indices.min(axis=0).tolist()
    stops = (indices.max(axis=0) + 1).tolist()
    return crop_grid(grid, list(map(slice, starts, stops)))


def _build_header(volume: Node, grid: Grid) -> Scan:
    """Return a scan on `grid` without voxels, with the metadata of `volume`."""
    # Deferred, because it imports SimpleITK.
    from heartfit.io.images import is_oriented

    if metadata := volumes.get_scan_metadata(volume):
        frame_times_ms = metadata.frame_times_ms or volumes.get_frame_times_ms(volume)
        return replace(metadata, grid=grid, frame_times_ms=frame_times_ms)
    oriented = is_oriented(volumes.get_volume_grid(volume))
    return Scan(np.zeros(0), grid, oriented, frame_times_ms=volumes.get_frame_times_ms(volume))
