"""One self-contained HTML page, for a measured, an imported or a simulated run."""
