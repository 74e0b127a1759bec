"""Pure rules, models and settings: no I/O, no clock, no Temporal, no SQL."""
