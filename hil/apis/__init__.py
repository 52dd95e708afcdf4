"""One folder for each API: its binding, its catalogue of requirements and its simulated model."""
