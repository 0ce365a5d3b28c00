"""Models for 3D printing and planning, made from a result's current labels."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from heartfit.errors import InvalidOptionError
from heartfit.geometry.mesh import Mesh
from heartfit.geometry.printable_mesh import MIN_OPEN_WALL_MM
from heartfit.io.atomic import write_file_atomically
from heartfit.io.results.exports import check_output_file, write_surface
from heartfit.options import DEFAULT_SMOOTHING_MM, PathName
from heartfit.report.print_preview import draw_print_preview
from heartfit.result.frame import Frame
from heartfit.result.printable_model import PrintOptions, build_printable_model
from heartfit.result.result import Result
from heartfit.structures import BLOOD_STRUCTURES, Structure

__all__ = ["Cast", "cast"]

MIN_SHELL_MM = 0.5
MAX_SHELL_MM = 10.0
MAX_SMOOTHING_MM = 5.0
PREVIEW_SUFFIXES = (".png", ".jpg", ".jpeg")


@dataclass(frozen=True, eq=False)
class Cast:
    """A printable model.

    Attributes:
        mesh: A closed, manifold, outward-facing surface in LPS mm.
        warnings: Texts about missing structures, separate pieces, partitions and open septa.
    """

    mesh: Mesh
    warnings: tuple[str, ...]

    def save(self, path: PathName, *, replace: bool = False) -> None:
        """Write an `.stl`, `.obj`, `.ply` or `.vtp` file atomically. `replace` allows the file to exist."""
        write_surface(Path(path), self.mesh, replace)

    def save_preview(self, path: PathName, *, replace: bool = False) -> None:
        """Write a `.png` or `.jpg` image of the model from four sides. `replace` allows the file to exist."""
        check_output_file(Path(path), PREVIEW_SUFFIXES, replace)
        with write_file_atomically(Path(path)) as staged:
            draw_print_preview(self.mesh).save(staged)


def cast(
    result: Result,
    structures: Iterable[str] | None = None,
    *,
    shell_mm: float | None = None,
    partitions: bool | None = None,
    smoothing_mm: float = DEFAULT_SMOOTHING_MM,
    open_ends: bool = False,
    frame: int | None = None,
) -> Cast:
    """Join structures into one watertight blood pool, or build a hollow shell around that pool.

    Args:
        structures: Structure keys, such as "lv" and "aorta". If None, all that contain blood.
        shell_mm: The thickness of the shell, which lies outside the pool. If None, the pool itself.
        partitions: Whether a shell separates labels that touch although blood does not normally flow between them.
            If None, only where the contact cannot be a septal defect.
        smoothing_mm: The scale of the details that are smoothed away. The pool keeps its volume.
        open_ends: Cuts off a shell's caps at the free ends of the vessels.
        frame: The index of a frame. If None, end diastole.
    """
    if shell_mm is not None and not MIN_SHELL_MM <= shell_mm <= MAX_SHELL_MM:
        message = f"`shell_mm={shell_mm:g}` is out of range. Give {MIN_SHELL_MM:g} to {MAX_SHELL_MM:g} mm."
        raise InvalidOptionError(message, "shell_mm")
    if not 0 <= smoothing_mm <= MAX_SMOOTHING_MM:
        message = f"`smoothing_mm={smoothing_mm:g}` is out of range. Give 0 to {MAX_SMOOTHING_MM:g} mm."
        raise InvalidOptionError(message, "smoothing_mm")
    if open_ends and (shell_mm or 0) < MIN_OPEN_WALL_MM:
        message = f"`open_ends=True` requires a shell. Give a `shell_mm` of at least {MIN_OPEN_WALL_MM:g} mm."
        raise InvalidOptionError(message, "open_ends")
    selected_frame = result.get_frame_or_ed(frame)
    selected_structures = _select_structures(result, selected_frame, structures)
    options = PrintOptions(shell_mm=shell_mm, partitions=partitions, smoothing_mm=smoothing_mm, open_ends=open_ends)
    mesh, warnings = build_printable_model(selected_frame, result, selected_structures, options)
    return Cast(mesh, warnings)


def _select_structures(result: Result, frame: Frame, keys: Iterable[str] | None) -> list[Structure]:
    if keys is None:
        return [
            structure
            for structure in result.structures
            if structure in BLOOD_STRUCTURES and frame.voxel_counts[structure.label]
        ]
    structure_by_key = {structure.key: structure for structure in result.structures}
    selected_keys = {key.strip().lower() for key in (keys.split(",") if isinstance(keys, str) else keys)}
    if unknown_keys := selected_keys - set(structure_by_key):
        message = f"The result has no structure '{min(unknown_keys)}'. Choose from {', '.join(structure_by_key)}."
        raise InvalidOptionError(message, "structures")
    return [structure for key, structure in structure_by_key.items() if key in selected_keys]
