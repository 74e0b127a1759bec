"""The metrics of all processes, and the counts that are too slow to take per request."""
