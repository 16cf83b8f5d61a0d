"""Devices, and the sources that see the work a program gives them."""
