"""Generates tokens from a causal language model, with a cache of what it has seen."""
