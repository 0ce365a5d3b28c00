"""DICOM studies and DICOM Segmentation objects."""
