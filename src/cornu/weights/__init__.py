"""Weights in HDF5, laid out as in Keras' files."""
