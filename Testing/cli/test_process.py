import subprocess
import sys


def test_accelerate_imports_defers_unused_numpy_submodules():
    code = """
import gc, sys
from heartfit.cli.process import accelerate_imports, configure_allocator
configure_allocator()
with accelerate_imports():
    import scipy.ndimage
assert "numpy.testing._private" not in sys.modules and "numpy.f2py.f2py2e" not in sys.modules
assert gc.isenabled() and gc.get_freeze_count() > 10_000
from numpy.testing import assert_equal
assert_equal(1, 1)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
