"""The code that runs inside 3D Slicer."""
