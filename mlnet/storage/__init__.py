"""Saved files: an archive of arrays with a JSON header. Nothing here knows a model."""
