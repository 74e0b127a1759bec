"""The side effects of workflows. Every activity is safe to run twice."""
