"""The public functions. They read inputs, validate options and call the pipelines. `heartfit` exports each."""
