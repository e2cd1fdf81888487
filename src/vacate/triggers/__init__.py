"""The sources of requests. Each creates, observes and deletes Maintenances; none cordons or evicts."""
