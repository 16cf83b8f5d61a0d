"""Reads memory and the health of the GPU beside a loop."""
