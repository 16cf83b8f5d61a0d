"""Shows analyses to people and programs."""
