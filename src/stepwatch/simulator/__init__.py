"""Schedules instruction streams on a described machine, and finds their faults."""
