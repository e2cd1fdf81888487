"""What the tests share: a clean cluster, the command line, and a proxy that injects faults."""
