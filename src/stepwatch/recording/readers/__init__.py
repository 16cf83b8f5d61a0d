"""Reads the traces of other tools into a timeline."""
