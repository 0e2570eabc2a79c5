"""What a dimension too weak to be detected could do to the coefficients."""
