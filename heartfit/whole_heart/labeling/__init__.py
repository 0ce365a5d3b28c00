"""Conversion of registered atlases and class probabilities to label maps."""
