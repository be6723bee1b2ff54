"""Rules for ONNX's operators. Those that ONNX defines as functions of others need none.

A name may end in the version of the operator that the rule is for, as in "Softmax.11". Attributes
that name a dtype come as cornu's name for it.
"""

from cornu.importing import layer_rules
from cornu.importing.onnx_rules import control, math, nn, quantized, recurrent, resize, shapes

__all__ = ["control", "layer_rules", "math", "nn", "quantized", "recurrent", "resize", "shapes"]
