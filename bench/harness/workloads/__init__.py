"""A module for each workload. Its `prepare` starts the peers, and returns the measurement."""
