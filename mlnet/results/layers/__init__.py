"""Tests that compare layers, groups of layers and stretches of time."""
