"""The JAX engine."""

from cornu.engines.jax.engine import JaxEngine

__all__ = ["JaxEngine"]
