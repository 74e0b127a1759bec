"""The commands, a module per subject. Each imports its heavy libraries only when it runs."""
