"""Whose time it is: lines, operators and modules."""
