"""Times a recorded Triton launch on a described GPU."""
