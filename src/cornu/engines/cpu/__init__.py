"""cornu's own CPU kernels for torch and JAX, which the system's C++ compiler builds.

Those libraries have none that multiply float32 by int8 or int4 as files store them, and their
kernels for a single token read memory slowly or several times.
"""
