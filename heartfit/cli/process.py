"""Process-wide settings that shorten a command. They do not suit a library, whose process belongs to its caller."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import LazyLoader, find_spec, module_from_spec

# The parameters of glibc's `mallopt`.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8
MALLOC_SETTINGS = {M_TRIM_THRESHOLD: 2**28, M_MMAP_THRESHOLD: 2**25, M_ARENA_MAX: 1}
# Importing scipy accesses every attribute of numpy, which imports these, and pytest if it is installed.
UNUSED_NUMPY_SUBMODULES = ("f2py", "testing")


def configure_allocator() -> None:
    """Make glibc reuse freed arrays of up to 32 MB in all threads. Other C libraries keep their settings.

    By default, each thread has its own heap, and a new array's pages are often requested from the kernel again.
    """
    if sys.platform == "linux":
        with suppress(AttributeError):
            for parameter, value in MALLOC_SETTINGS.items():
                ctypes.CDLL(None).mallopt(parameter, value)


@contextmanager
def accelerate_imports() -> Iterator[None]:
    """Shorten the imports of the numerical libraries within the context. It has no effect if scipy is imported.

    Modules live until the process exits, so the garbage collector skips them, during and after the context.
    """
    if "scipy" in sys.modules:
        yield
        return
    gc.disable()
    try:
        for name in UNUSED_NUMPY_SUBMODULES:
            _import_lazily("numpy", name)
        yield
    finally:
        gc.freeze()
        gc.enable()


def _import_lazily(package_name: str, submodule_name: str) -> None:
    """Bind a submodule to its package, and execute it only when one of its attributes is first accessed."""
    name = f"{package_name}.{submodule_name}"
    if name not in sys.modules and (spec := find_spec(name)) and spec.loader:
        spec.loader = LazyLoader(spec.loader)
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        setattr(sys.modules[package_name], submodule_name, module)
