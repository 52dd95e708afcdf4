"""boards.yaml: its schema, and a loader that says where a mistake is."""
