"""Replays a run on the scheduler, with a change."""
