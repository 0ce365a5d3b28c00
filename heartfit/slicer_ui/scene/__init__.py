"""Conversion of scans and results to and from MRML nodes."""
