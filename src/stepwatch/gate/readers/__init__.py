"""Benchmark tools' files, read into `Results`."""
