"""Analyses of a whole trace: its steps, its dependencies, and what holds it back."""
