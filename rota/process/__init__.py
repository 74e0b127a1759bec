"""What every Rota process needs to run: its settings, its log and a clean stop."""
