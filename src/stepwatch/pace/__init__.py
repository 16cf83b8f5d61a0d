"""Runs a step flat out while keeping the queue short."""
