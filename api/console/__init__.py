"""The web console: HTML under `/console`, made from the admin API and the rollups."""
