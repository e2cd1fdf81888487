"""Asks for the nodes that alerts and CloudEvents name."""

from vacate.triggers.alerts.endpoint import receiver

__all__ = ["receiver"]
