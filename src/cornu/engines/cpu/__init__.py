"""cornu's own CPU kernels for matrix products, which the system's C++ compiler builds.

The engines' libraries have none that multiply float32 by int8 or int4 as files store them.
"""
