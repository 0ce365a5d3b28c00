"""Solves a banded system with a dense border, by a blocked Cholesky factorization that skips the zeros.

The work is in numpy's matrix products. They release the global interpreter lock, which scipy's LAPACK wrappers do not.
"""

import numpy as np
from scipy.linalg import lapack

BLOCK_SIZE = 64
# The lower rows of a block column begin further right, so its update is divided into this many rows at a time.
ROW_BLOCK_SIZE = 192


def solve_bordered_system(
    band: np.ndarray, border: np.ndarray, rhs: np.ndarray, first_columns: np.ndarray
) -> np.ndarray:
    """Solve A x = `rhs` in single precision, for a symmetric positive definite matrix A of size N + M.

    Args:
        band: (N, N) float32, the upper left part of A. It is overwritten. Any pattern of zeros is correct, and one
            with the other entries near the diagonal is fast.
        border: (M, N + M) the last rows of A.
        rhs: (N + M,) values.
        first_columns: (N,) to the left of these, the rows of `band` are 0, and so are those of its factor.

    Raises:
        numpy.linalg.LinAlgError: A is not positive definite.
    """
    size = len(band)
    factor = band
    # As a last row, the right-hand side undergoes the forward substitution together with the factorization.
    border_factor = np.vstack([border, rhs], dtype=np.float32)
    blocks = []
    for start in range(0, size, BLOCK_SIZE):
        columns = slice(start, min(start + BLOCK_SIZE, size))
        previous = slice(first_columns[columns].min(), start)
        stop = np.flatnonzero(first_columns < columns.stop)[-1] + 1
        pivot_rows = factor[columns, previous].T
        panel = factor[start:stop, columns].copy()
        for row_start in range(start, stop, ROW_BLOCK_SIZE):
            rows = slice(row_start, min(row_start + ROW_BLOCK_SIZE, stop))
            shared = slice(max(first_columns[rows].min(), previous.start), start)
            if shared.start < start:
                panel[row_start - start : rows.stop - start] -= factor[rows, shared] @ factor[columns, shared].T
        inverse = _invert_cholesky_factor(panel[: columns.stop - start])
        below = slice(columns.stop, stop)
        np.matmul(panel[columns.stop - start :], inverse.T, out=factor[below, columns])
        border_factor[:, columns] = (border_factor[:, columns] - border_factor[:, previous] @ pivot_rows) @ inverse.T
        blocks.append((columns, below, inverse))

    schur_complement = border_factor[:, size:] - border_factor[:, :size] @ border_factor[:-1, :size].T
    solution = np.empty(len(rhs), np.float32)
    solution[size:] = np.linalg.solve(schur_complement[:-1], schur_complement[-1])
    solution[:size] = border_factor[-1, :size] - solution[size:] @ border_factor[:-1, :size]
    for columns, below, inverse in reversed(blocks):
        solution[columns] = (solution[columns] - solution[below] @ factor[below, columns]) @ inverse
    return solution


def _invert_cholesky_factor(block: np.ndarray) -> np.ndarray:
    """Return the float32 inverse of the lower Cholesky factor of `block`, computed in double precision."""
    inverse, _ = lapack.dtrtri(np.linalg.cholesky(block.astype(float)), lower=True)
    return inverse.astype(np.float32)
