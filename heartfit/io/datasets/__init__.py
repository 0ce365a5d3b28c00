"""Study lists and labeled data sets."""
