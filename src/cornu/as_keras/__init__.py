"""Running code that was written for Keras."""

from cornu.as_keras.aliases import install_as_keras

__all__ = ["install_as_keras"]
