"""Charts: what each one reads from the rollups, and how it is drawn."""
