"""The change probe's rules: what a probe saw, what that means, and when to probe."""
