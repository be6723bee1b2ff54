"""Layers that resize and augment images, with their boxes, masks and labels."""
