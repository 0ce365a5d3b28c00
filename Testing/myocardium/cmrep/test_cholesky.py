import numpy as np
import pytest

from heartfit.myocardium.cmrep.cholesky import solve_bordered_system

BAND_SIZE = 300


def build_matrix(border_size, distant_pairs=()):
    rng = np.random.default_rng(0)
    size = BAND_SIZE + border_size
    rows, columns = np.indices((size, size))
    is_nonzero = (np.abs(rows - columns) < 20) | (rows >= BAND_SIZE)
    for row, column in distant_pairs:
        is_nonzero[row, column] = True
    lower = np.tril(rng.normal(size=(size, size)) * is_nonzero)
    matrix = lower + lower.T
    return matrix + (1 - np.linalg.eigvalsh(matrix)[0]) * np.eye(size)


@pytest.mark.parametrize(("border_size", "distant_pairs"), [(0, ()), (7, ()), (7, ((290, 3), (150, 70)))])
def test_solve_bordered_system_matches_dense_solution(border_size, distant_pairs):
    matrix = build_matrix(border_size, distant_pairs)
    expected = np.sin(np.arange(len(matrix)))
    band = matrix[:BAND_SIZE, :BAND_SIZE].astype(np.float32)
    actual = solve_bordered_system(band, matrix[BAND_SIZE:], matrix @ expected, (band != 0).argmax(axis=1))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_solve_bordered_system_rejects_indefinite_band():
    with pytest.raises(np.linalg.LinAlgError):
        solve_bordered_system(-np.eye(3, dtype=np.float32), np.zeros((0, 3)), np.ones(3), np.arange(3))
