"""What is known about a run: the timeline, the stored format and other tools' files."""
