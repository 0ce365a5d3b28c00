"""Detection and validation of the six landmarks."""
