"""`gate` and `compare`: their inputs, the history, and running two commands in turn."""
