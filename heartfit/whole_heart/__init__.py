"""The whole-heart pipeline: atlas propagation, a network and a deformable mesh."""
