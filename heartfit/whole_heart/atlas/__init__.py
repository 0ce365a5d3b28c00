"""Atlases, their registration to a scan, and label fusion."""
