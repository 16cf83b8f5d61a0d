"""The public calls, which join a source to an analysis and its outputs."""
