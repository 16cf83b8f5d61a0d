"""Finds the steps of a program that marks none."""
