"""`stepwatch calibrate`: measures a GPU, and fits a machine file to it."""
