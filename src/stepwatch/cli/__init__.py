"""The `stepwatch` command."""
