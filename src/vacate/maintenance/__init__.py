"""Maintenances and pools: their types, admission, life cycle and steps. Does not know who asked."""
