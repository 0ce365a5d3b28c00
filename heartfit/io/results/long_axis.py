"""The long-axis cines and views in a result directory: one archive in the format of `heartfit.io.serialization`."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from heartfit.io.image_files.voxels import is_int16_representable
from heartfit.io.serialization import deserialize, serialize
from heartfit.result.result import Result


def write_long_axis(path: Path, result: Result) -> None:
    """Write the views of `result` and the cines of its scan. Writes no file if there are none.

    Like the stack, they are not compressed: it would take a fifth of the CPU time to save such a result.
    """
    cines = [
        replace(cine, voxels=cine.voxels.astype(np.int16)) if is_int16_representable(cine.voxels) else cine
        for cine in (result.scan.long_axis_cines if result.scan else ())
    ]
    if cines or result.long_axis_views:
        path.write_bytes(serialize({"cines": cines, "views": result.long_axis_views}))


def attach_long_axis(path: Path, result: Result) -> Result:
    """Return `result` with the stored views and, if it has a scan, with the stored cines."""
    stored = deserialize(path.read_bytes())
    cines = tuple(replace(cine, voxels=cine.voxels.astype(np.float32)) for cine in stored["cines"])
    scan = replace(result.scan, long_axis_cines=cines) if result.scan else None
    return replace(result, scan=scan, long_axis_views=stored["views"])
