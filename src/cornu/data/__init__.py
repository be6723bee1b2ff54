"""Batches from arrays, datasets and generators."""
