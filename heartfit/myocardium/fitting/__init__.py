"""Deformation of the medial model toward image evidence and corrections."""
