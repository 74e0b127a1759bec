"""The `rota` command, the embedded stack and the demo."""
