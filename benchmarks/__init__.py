"""Races cornu against Keras and hand-written engine code. Run it with `make bench`."""
