"""Adaptive cadence: spends a budget of renders where they prevent the most stale answers.

Times here are Unix seconds and rates are per second, as floats: a plan makes millions of choices.
"""
