"""A headless substitute for the Slicer application, in which the real module files run.

MRML, the module logics and the views are Slicer's own, from the `slicer-core` and `trame-slicer` wheels. The wheels
omit everything that needs Qt. This package implements the subset of it that the modules use, on PySide6.
"""
