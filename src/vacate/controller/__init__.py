"""Runs the controller process: wiring, leader election, metrics and HTTP endpoints."""
