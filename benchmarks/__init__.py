"""Benchmarks beside the peer, on the sandbox. Run one with `python -m benchmarks.NAME [--quick]`."""
