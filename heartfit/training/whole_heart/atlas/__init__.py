"""Construction of mean atlases."""
