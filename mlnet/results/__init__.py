"""Labelled results and the tests on them."""
