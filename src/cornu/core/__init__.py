"""Variables, symbolic tensors, scopes and tracking: what ops and layers are built from."""
