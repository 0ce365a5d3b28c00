"""Result directories, exports and the cohort registry."""
