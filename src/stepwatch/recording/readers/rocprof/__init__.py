"""Reads what rocprofv3 writes."""
