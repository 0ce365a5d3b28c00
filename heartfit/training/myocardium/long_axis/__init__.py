"""Training of the long-axis network on planes that are cut from 3D hearts."""
