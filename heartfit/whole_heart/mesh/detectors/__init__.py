"""Boundary detectors of the mesh fit."""
