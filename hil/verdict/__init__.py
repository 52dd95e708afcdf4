"""Evidence in, verdict out. Nothing in this package does I/O or knows pytest."""
