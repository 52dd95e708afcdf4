"""A run as a function, from a RunRequest to a RunResult."""
