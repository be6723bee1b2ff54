"""Layers that prepare data. `cornu.layers` exports them."""
