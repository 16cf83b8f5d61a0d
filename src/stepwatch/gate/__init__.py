"""`gate` and `compare`: results, their history, and the noise between runs."""
