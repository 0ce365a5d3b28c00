"""The normalized intensity scale of 3D scans, on which air is near 0 and blood near 1."""

# Histograms and quantized features cover intensities from 0 to this value.
MAX_NORMALIZED_INTENSITY = 1.5
