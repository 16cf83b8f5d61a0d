"""Why a simulated launch takes as long as it does, and what to tune."""
