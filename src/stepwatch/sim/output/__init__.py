"""A simulated launch as text, files and a page."""
