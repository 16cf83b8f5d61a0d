"""`stepwatch top`: a running program, seen from another process."""
