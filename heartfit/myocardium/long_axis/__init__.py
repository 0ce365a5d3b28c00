"""Long-axis cines: view recognition, labels, hinges, and their use in a short-axis result."""
