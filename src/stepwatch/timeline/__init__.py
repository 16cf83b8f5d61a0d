"""The data that sources produce and analyses read."""
