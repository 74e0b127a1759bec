"""The queries of the change probe."""
