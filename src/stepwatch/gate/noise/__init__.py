"""Tells a slowdown from the noise between runs. Times are logarithms, so noise is relative."""
