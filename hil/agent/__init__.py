"""Call C in one process on a board, with the layouts that the compiler chose."""
