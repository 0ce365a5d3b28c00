"""One module per command. Each has `register_command`, which adds the command's parser.

Numerical libraries are imported inside the functions that run a command: `heartfit --help` must not wait for them,
and the BLAS thread count must be set before numpy loads.
"""
