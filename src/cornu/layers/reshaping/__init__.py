"""Layers that reshape, crop, pad and upsample."""
