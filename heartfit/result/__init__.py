"""The immutable result that both pipelines return."""
