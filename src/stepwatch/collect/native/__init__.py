"""The C libraries, and how they are built and found."""
