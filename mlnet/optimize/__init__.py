"""The penalised likelihood at a point, and the one iteration that maximises it."""
