"""Host timing, and the collection of what devices report. It names no vendor."""
