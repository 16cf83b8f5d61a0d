"""Runs a window or a trace again, with something changed."""
