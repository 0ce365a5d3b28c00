"""Image registration. The atlas is always the fixed image, and a warp maps its positions into the patient."""
