"""The sections of the panels. Each owns some widgets, and communicates only with the controller."""
