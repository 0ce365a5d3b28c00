"""The appearance models that drive the short-axis fit."""
