"""The subprocess that runs long tasks for Slicer, so that its window stays responsive."""
