"""What pods ask of fleet work, what their eviction costs, and how they are told."""
