"""HeartFit's view layouts. They are registered when Slicer starts, because a saved scene may select one."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import slicer

# Saved scenes store these IDs. Slicer's own are below 100; extensions choose others.
FUNCTION_LAYOUT = 48_370
LONG_AXIS_LAYOUT = 48_371
PLANES_LAYOUT = 48_372
MAX_GRID_VIEW_COUNT = 20
# The layouts that show all slices at once, by their view count.
_GRID_LAYOUTS = {count: 48_410 + count for count in range(1, MAX_GRID_VIEW_COUNT)} | {
    9: 48_400,
    12: 48_401,
    16: 48_402,
    20: 48_403,
}
FOUR_UP_LAYOUT = slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView

BULLSEYE_VIEW = "HeartFitBullseye"
PLOT_VIEW = "PlotView1"
# Each added view has its own group, so that it does not follow a jump in another view.
_BULLSEYE_VIEW_GROUP = 4836
_FIRST_GRID_VIEW_GROUP = 4837


def register_layouts() -> None:
    """Add the layout descriptions to the scene. Does nothing if Slicer runs without a window."""
    layout_node = _get_layout_node()
    if layout_node is None:
        return
    red_view = _format_view("vtkMRMLSliceNode", "Red", orientation="Axial", viewlabel="R", viewcolor="#F34A33")
    plot_view = _format_view("vtkMRMLPlotViewNode", PLOT_VIEW, viewlabel="P")
    bullseye_view = _format_slice_view(BULLSEYE_VIEW, _BULLSEYE_VIEW_GROUP)
    names = get_grid_view_names(MAX_GRID_VIEW_COUNT)
    cells = [_format_slice_view(name, group) for group, name in enumerate(names, _FIRST_GRID_VIEW_GROUP)]

    layout_node.AddLayoutDescription(FUNCTION_LAYOUT, _format_rows([[red_view, plot_view], [bullseye_view]]))
    layout_node.AddLayoutDescription(LONG_AXIS_LAYOUT, _format_rows([[red_view, cells[0]], cells[1:3]]))
    layout_node.AddLayoutDescription(PLANES_LAYOUT, _format_rows([cells[:2], cells[2:4]]))
    for view_count, layout_id in _GRID_LAYOUTS.items():
        remaining_cells = iter(cells)
        rows = [list(itertools.islice(remaining_cells, length)) for length in compute_row_lengths(view_count)]
        layout_node.AddLayoutDescription(layout_id, _format_rows(rows))


def set_layout(layout_id: int) -> None:
    """Switch to one of the `..._LAYOUT` IDs."""
    if layout_node := _get_layout_node():
        register_layouts()
        # A maximized view would otherwise stay in front of the new layout.
        layout_node.RemoveAllMaximizedViewNodes()
        layout_node.SetViewArrangement(layout_id)


def is_displayed(layout_id: int) -> bool:
    """Return whether the current layout is `layout_id`."""
    layout_node = _get_layout_node()
    return layout_node is not None and layout_node.GetViewArrangement() == layout_id


def set_grid_layout(view_count: int) -> list[str]:
    """Switch to a grid of exactly `view_count` views, at most `MAX_GRID_VIEW_COUNT`. Returns its view names."""
    set_layout(_GRID_LAYOUTS[view_count])
    return get_grid_view_names(view_count)


def compute_row_lengths(view_count: int) -> list[int]:
    """Return the number of views in each row of a grid. They differ by at most one, and longer rows come first."""
    row_count = math.ceil(view_count / math.ceil(math.sqrt(view_count)))
    return [len(range(row, view_count, row_count)) for row in range(row_count)]


def get_grid_view_names(view_count: int) -> list[str]:
    """Return the names of the first `view_count` slice views that the layouts add, in row-major order."""
    return [f"HeartFit{index}" for index in range(view_count)]


def _get_layout_node() -> Any:
    return slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode")


def _format_slice_view(name: str, group: int) -> str:
    return _format_view(
        "vtkMRMLSliceNode", name, orientation="Axial", viewlabel=" ", viewcolor="#8C8C8C", viewgroup=str(group)
    )


def _format_view(class_name: str, name: str, **properties: str) -> str:
    elements = [f'<property name="{key}" action="default">{value}</property>' for key, value in properties.items()]
    return f'<view class="{class_name}" singletontag="{name}">{"".join(elements)}</view>'


def _format_rows(rows: Iterable[Sequence[str]]) -> str:
    return _format_layout("vertical", [_format_layout("horizontal", row) for row in rows])


def _format_layout(direction: str, children: Iterable[str]) -> str:
    items = "".join(f"<item>{child}</item>" for child in children)
    return f'<layout type="{direction}">{items}</layout>'
