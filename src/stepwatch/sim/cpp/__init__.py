"""Builds and records tile kernels that are written in C++."""
