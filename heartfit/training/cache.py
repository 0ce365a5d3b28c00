"""The disk cache of slow training steps. An entry's key is a hash of everything that the step depends on."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType

import numpy as np

from heartfit import __version__

logger = logging.getLogger(__name__)

KEY_LENGTH = 24


def compute_cache_key(*inputs: object) -> str:
    """Hash HeartFit's version and a step's inputs: arrays by their bytes, other values by their `repr`."""
    digest = hashlib.sha256(__version__.encode())
    for value in inputs:
        digest.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
    return digest.hexdigest()[:KEY_LENGTH]


def hash_files(paths: Iterable[Path]) -> list[str]:
    """Return the SHA-256 of each file's content, as an input of `compute_cache_key`."""
    digests = []
    for path in paths:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests


def load_or_compute(path: Path, compute: Callable[[], Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Return the arrays of a cache entry, after calling `compute` and storing its result if the entry is missing.

    Args:
        path: The entry's .npz file, whose name should contain a key from `compute_cache_key`. It is written
            atomically, so several processes can share a cache.
        compute: Returns the arrays by name.
    """
    if path.exists():
        logger.debug("Cache hit: %s", path.name)
    else:
        logger.debug("Cache miss: %s", path.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_suffix(f".{os.getpid()}.npz")
        np.savez(temporary_path, **compute())
        temporary_path.replace(path)
    with np.load(path) as arrays:
        return dict(arrays)


def describe_constants(*modules: ModuleType) -> list[str]:
    """Return "NAME=repr" for each upper-case global of the modules, as an input of `compute_cache_key`.

    A key then changes with any tuning constant of a step, but not with an edit of a comment.
    """
    return [f"{name}={value!r}" for module in modules for name, value in sorted(vars(module).items()) if name.isupper()]
