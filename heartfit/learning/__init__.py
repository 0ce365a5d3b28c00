"""Image features, boosting and U-Net inference in numpy."""
