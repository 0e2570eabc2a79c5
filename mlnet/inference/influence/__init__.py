"""Each cell's first-order effect on the estimates."""
