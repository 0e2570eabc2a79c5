"""The second-order bias of a maximum, and its removal."""
