"""A run's summary as text, JSON, a page or a Chrome trace."""
