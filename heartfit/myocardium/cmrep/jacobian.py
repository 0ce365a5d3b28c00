"""Sparse Jacobians: each energy term lists its entries as plain arrays, and one matrix is assembled from all of them.

This is separate from the solver because `Atoms`, which the solver imports, builds such entries too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
from scipy import sparse

from heartfit.myocardium.cmrep.skeleton import Skeleton


class Variable(Enum):
    """The flattened array that the columns of a `JacobianBlock` index."""

    CONTROL_POINTS = auto()  # (control points, 4): x, y, z, R
    SHIFTS = auto()  # (slices, 2): x, y
    JETS = auto()  # (sites, 3, 4): see `Atoms`


@dataclass(frozen=True, eq=False)
class JacobianBlock:
    """Derivatives of one term's residuals with respect to one variable. Repeated entries are summed.

    Attributes:
        variable: The array that `columns` index.
        columns: (N, ...) flat indices into that array.
        values: The derivatives, as many as `columns` and in the same order.
        rows: (N,) index of the residual that each row of `columns` belongs to. If None, row i belongs to residual i.
    """

    variable: Variable
    columns: np.ndarray
    values: np.ndarray
    rows: np.ndarray | None = None


def assemble_jacobian(
    terms: Sequence[tuple[float, int, list[JacobianBlock]]],
    skeleton: Skeleton,
    unknown_count: int,
    dtype: type = np.float32,
) -> sparse.csr_array:
    """Stack the blocks of several terms into one matrix.

    Args:
        terms: Each term's scale factor, number of residuals and blocks.
        skeleton: Gives the linear map from control points to jets, for the chain rule.
        unknown_count: The size of the control points plus that of the slice shifts.
        dtype: The matrix's element type.

    Returns:
        (residuals, unknown_count) derivatives with respect to the control points, followed by the slice shifts.
    """
    column_offsets = {
        Variable.CONTROL_POINTS: 0,
        Variable.SHIFTS: 4 * skeleton.control_count,
        Variable.JETS: unknown_count,
    }
    rows, columns, values = [], [], []
    row_count = 0
    for scale, residual_count, blocks in terms:
        for block in blocks:
            block_rows = np.arange(residual_count) if block.rows is None else block.rows
            entries_per_row = block.columns.size // max(len(block_rows), 1)
            rows.append((row_count + block_rows).repeat(entries_per_row))
            columns.append(column_offsets[block.variable] + block.columns.ravel())
            values.append(scale * block.values.ravel())
        row_count += residual_count
    indices = (np.concatenate(rows, dtype=np.int32), np.concatenate(columns, dtype=np.int32))

    # The derivatives of (unknowns, jets) with respect to the unknowns: the identity above the map to the jets.
    jets = skeleton.flat_jets
    chain_rule = sparse.csr_array(
        (
            np.concatenate([np.ones(unknown_count), jets.data], dtype=dtype),
            np.concatenate([np.arange(unknown_count), jets.indices], dtype=np.int32),
            np.concatenate([np.arange(unknown_count), unknown_count + jets.indptr], dtype=np.int32),
        ),
        (unknown_count + jets.shape[0], unknown_count),
    )
    partials = sparse.csr_array((np.concatenate(values, dtype=dtype), indices), (row_count, chain_rule.shape[0]))
    return partials @ chain_rule
