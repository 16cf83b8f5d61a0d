"""Runs a `@triton.jit` function on shapes and types alone, and records its tile instructions."""
