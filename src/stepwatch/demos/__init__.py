"""Small real programs to try stepwatch on."""
