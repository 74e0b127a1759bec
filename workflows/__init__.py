"""Temporal workflows, deterministic and thin, and the client that reaches them."""
