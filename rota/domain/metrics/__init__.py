"""What Rota measures, and how each process gathers it until the next flush."""
