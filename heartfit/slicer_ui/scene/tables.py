"""Writes measurements and curves to table nodes."""

from collections.abc import Mapping, Sequence

import numpy as np
import slicer
from slicer.i18n import tr as _
from vtkmodules.util.numpy_support import numpy_to_vtk
from vtkmodules.vtkCommonCore import vtkStringArray

from heartfit.measurement.display import format_reference_range, format_unit
from heartfit.measurement.reference_ranges import find_reference_range
from heartfit.result.measurement import Measurement
from heartfit.result.result import Result
from heartfit.slicer_ui.scene.nodes import Node


def write_numeric_columns(table: Node, columns: Mapping[str, np.ndarray]) -> None:
    """Replace a table's content by (row_count,) arrays, keyed by column name."""
    with slicer.util.NodeModify(table):
        table.RemoveAllColumns()
        for name, values in columns.items():
            column = numpy_to_vtk(values.astype(float), deep=True)
            column.SetName(name)
            table.AddColumn(column)


def write_measurements(table: Node, measurements: Sequence[Measurement], result: Result) -> None:
    """Replace a table's content by each measurement's name, value and any reference range, and lock it."""
    columns: dict[str, list[str]] = {
        _("Measurement"): [measurement.name for measurement in measurements],
        _("Value"): [f"{measurement.value:.1f} {format_unit(measurement.unit)}" for measurement in measurements],
    }
    range_texts = [format_reference_range(find_reference_range(result, item.key)) for item in measurements]
    if any(range_texts):
        columns[_("Normal")] = range_texts
    with slicer.util.NodeModify(table):
        table.RemoveAllColumns()
        for name, cells in columns.items():
            column = vtkStringArray()
            column.SetName(name)
            for cell in cells:
                column.InsertNextValue(cell)
            table.AddColumn(column)
        table.SetUseColumnTitleAsColumnHeader(True)
        table.SetLocked(True)
