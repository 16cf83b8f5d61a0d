"""Tile kernels: their language, streams, costs and diagnosis."""
