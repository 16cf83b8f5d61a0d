"""Runs the Python round a Triton kernel, against a GPU that is not there."""
