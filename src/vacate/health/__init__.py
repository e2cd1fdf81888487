"""Whether a node is back after work on it, and what it disturbed has recovered."""
