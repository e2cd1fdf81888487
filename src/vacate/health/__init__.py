"""Whether a node is back after work on it, for `roll` and for the controller."""
