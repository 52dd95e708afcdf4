"""A bench: boards that work together, chosen, locked, provisioned and kept alive."""
