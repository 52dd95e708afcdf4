"""Certification: the must-pass list of a release, the verdict, and the package that a stranger can check."""
