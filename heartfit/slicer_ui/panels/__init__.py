"""The panels of the two Slicer modules."""
