"""Why the loop is slow, and what fixing each cause would gain."""
