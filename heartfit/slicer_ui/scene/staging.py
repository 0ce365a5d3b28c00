"""Conversions of scans and results that access no node, and can therefore run in the background thread."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Concatenate
from weakref import WeakKeyDictionary

import numpy as np
from vtkmodules.util.numpy_support import get_vtk_array_type, vtk_to_numpy
from vtkmodules.vtkCommonDataModel import vtkImageData, vtkPolyData

from heartfit.image.modality import detect_modality
from heartfit.image.scan import Scan
from heartfit.measurement.measurements import measure_summary
from heartfit.options import Modality
from heartfit.result.frame import Frame
from heartfit.result.result import Result
from heartfit.slicer_ui.scene import nodes, surfaces, valve_polygons

WINDOW_PERCENTILES = (0.5, 99.5)
WINDOW_SAMPLE_COUNT = 200_000
CT_WINDOW_HU = (-250, 550)


class PrefetchCache[Key, Value]:
    """Decorates a function, so that its value can be computed in advance. Its first argument determines any others.

    A prefetched value is returned once. It is also released when that argument is.
    """

    def __init__(self, function: Callable[Concatenate[Key, ...], Value]) -> None:
        self._function = function
        self._values: WeakKeyDictionary[Key, Value] = WeakKeyDictionary()

    def prefetch(self, key: Key, *arguments: object) -> None:
        """Compute the value for the next call with `key`."""
        self._values[key] = self._function(key, *arguments)

    def __call__(self, key: Key, *arguments: object) -> Value:
        return self._values.pop(key) if key in self._values else self._function(key, *arguments)


@dataclass(frozen=True)
class ScanImages:
    """A scan as VTK images.

    Attributes:
        frames: One image per frame, without geometry.
        window: The intensities that are displayed as black and as white.
    """

    frames: list[vtkImageData]
    window: tuple[float, float]


def prefetch_scene_data(value: object) -> None:
    """Prefetch the conversions of every scan and frame in a task's return value."""
    match value:
        case Scan():
            build_scan_images.prefetch(value)
            serialize_long_axis_cines.prefetch(value)
        case Frame():
            serialize_frame.prefetch(value)
            build_frame_polydata.prefetch(value)
        case Result():
            prefetch_scene_data((value.scan, *value.frames))
            for frame in value.frames:
                build_valve_polydata.prefetch(frame, value.grid)
            prefetch_measurements(value)
        case Mapping():
            prefetch_scene_data(tuple(value.values()))
        case tuple():
            for item in value:
                prefetch_scene_data(item)


def prefetch_measurements(result: Result) -> None:
    """Fill the per-frame caches of the slow measurements."""
    measure_summary(result)


def create_image_data(voxels: np.ndarray) -> vtkImageData:
    """Copy an array of shape (slices, rows, columns), or (slices, rows, columns, channels), to a VTK image."""
    image = vtkImageData()
    image.SetDimensions(*voxels.shape[2::-1])
    channel_count = voxels.shape[3] if voxels.ndim > 3 else 1
    image.AllocateScalars(get_vtk_array_type(voxels.dtype), channel_count)
    # Unlike VTK, numpy releases the GIL while it copies.
    vtk_to_numpy(image.GetPointData().GetScalars()).reshape(voxels.shape)[...] = voxels
    return image


@PrefetchCache
def build_scan_images(scan: Scan) -> ScanImages:
    """Copy a scan's frames to VTK images, and choose a display window from the first."""
    first_frame = scan.voxels[0]
    if detect_modality(first_frame) == Modality.CT:
        low, high = CT_WINDOW_HU
    else:
        samples = first_frame.ravel()[:: 1 + first_frame.size // WINDOW_SAMPLE_COUNT]
        low, high = np.percentile(samples, WINDOW_PERCENTILES)
    return ScanImages([create_image_data(voxels) for voxels in scan.voxels], (low, high))


@PrefetchCache
def serialize_long_axis_cines(scan: Scan) -> str:
    """Return the content of the text node that stores a scan's long-axis cines."""
    return nodes.serialize_to_text(scan.long_axis_cines)


@PrefetchCache
def serialize_frame(frame: Frame) -> str:
    """Return a frame's line in the text node that stores a result."""
    return nodes.serialize_to_text(frame)


build_valve_polydata = PrefetchCache[Frame, vtkPolyData](valve_polygons.build_plane_polydata)


@PrefetchCache
def build_frame_polydata(frame: Frame) -> dict[str, vtkPolyData]:
    """Return a frame's surfaces and skeleton in RAS mm, by the role of their model node."""
    polydata_by_role = {key: surfaces.build_ras_polydata(mesh) for key, mesh in frame.surfaces.items()}
    if frame.medial:
        for role in surfaces.MEDIAL_ROLES:
            polydata_by_role[role] = surfaces.build_medial_polydata(frame.medial, role)
    return polydata_by_role
