"""The Python side of a program: its stacks, and what its frameworks can tell."""
