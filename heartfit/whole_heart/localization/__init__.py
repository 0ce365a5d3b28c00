"""Detection of the position, size and orientation of the heart in a scan."""
