"""What a simulated kernel is written in."""
