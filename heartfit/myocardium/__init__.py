"""The short-axis pipeline: a branching medial model of both ventricles."""
