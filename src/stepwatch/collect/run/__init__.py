"""`stepwatch run`: the supervisor outside the program, and the agent inside it."""
