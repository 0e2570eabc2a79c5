"""What the residuals of a fit show: its variance function, and which dimensions are noise."""
