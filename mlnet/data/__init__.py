"""From arrays and tables to a checked, labelled network."""
