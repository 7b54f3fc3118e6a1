"""Measures Wavegate beside its peers. `bench/run` starts it."""
