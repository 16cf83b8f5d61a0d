"""Turns logs into figures that say how far they can be trusted."""
