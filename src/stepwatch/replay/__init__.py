"""Replays a trace on the scheduler, with a change."""
