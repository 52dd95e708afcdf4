"""Find the first build on which a test fails."""
