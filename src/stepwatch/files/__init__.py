"""Reading and writing users' files, within stated limits."""
