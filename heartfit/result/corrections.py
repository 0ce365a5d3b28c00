"""The constraints that a user puts on the short-axis fit of one frame."""

from collections.abc import Mapping
from dataclasses import dataclass, field

__all__ = ["Corrections", "Pin"]


@dataclass(frozen=True)
class Pin:
    """A point that a boundary must pass through. All points have three coordinates in LPS mm, and lie in one slice.

    Attributes:
        label: 1 for the LV cavity, 2 for the RV cavity, or 5 for the epicardium.
        point: Where the boundary passes.
        origin: The point of the contour that was dragged to `point`. If None, the one that is nearest to `point`.
        path: Further points, through which the contour is redrawn from `point` on.
    """

    label: int
    point: tuple[float, ...]
    origin: tuple[float, ...] | None = None
    path: tuple[tuple[float, ...], ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "point", tuple(map(float, self.point)))
        object.__setattr__(self, "origin", None if self.origin is None else tuple(map(float, self.origin)))
        object.__setattr__(self, "path", tuple(tuple(map(float, point)) for point in self.path))


@dataclass(frozen=True)
class Corrections:
    """The corrections of one frame. Slices are indexed as in the grid.

    Attributes:
        pins: Points on boundaries. They are applied in order.
        bases: The most basal slice of a ventricle, by the label of its cavity.
        left_out: Slices whose image is ignored, and whose labels are interpolated.
        apexes: The slice beyond which a cavity is removed, by its label. The LV wall may extend one slice further.
    """

    pins: tuple[Pin, ...] = ()
    bases: Mapping[int, int] = field(default_factory=dict)
    left_out: tuple[int, ...] = ()
    apexes: Mapping[int, int] = field(default_factory=dict)
