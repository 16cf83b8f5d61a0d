"""Defaults that the command line shows, and must have without loading NumPy."""

OUTPUT_FOLDER = "perf_sim_output"
TRACE_EVENTS = 300_000
