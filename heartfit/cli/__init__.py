"""The `heartfit` command."""
