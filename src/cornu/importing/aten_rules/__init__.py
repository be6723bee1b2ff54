"""Rules for torch's core ATen operators, and for some larger ones that are kept whole.

A rule gets all positional arguments of the operator's schema. Its results are cast to the dtypes
that torch gave, so it need not follow torch's promotion; `dtype` is that of the first.
"""

from cornu.importing import layer_rules
from cornu.importing.aten_rules import math, nn, shapes

__all__ = ["layer_rules", "math", "nn", "shapes"]
