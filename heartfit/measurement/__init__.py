"""Volumes, function, wall thickness, vessel diameters and cardiac planes."""
