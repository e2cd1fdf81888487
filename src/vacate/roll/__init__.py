"""Takes a set of nodes through drain, command and return, without a controller."""
