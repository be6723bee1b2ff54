import numpy as np

from tests.helpers import floats, integers
from tests.ops.contract import INTS, VECTOR, X, Y, call, rows

MATRIX = floats(4, 2)

rows(
    "matmul",
    np.matmul,
    call(X, MATRIX),
    call(floats(5, 1, 3, 4), floats(2, 4, 2)),
    call(X, VECTOR),
    call(VECTOR, MATRIX),
    call(VECTOR, VECTOR),
    call(INTS, integers(4, 2)),
    call(INTS, MATRIX),
)
rows(
    "einsum",
    np.einsum,
    call("abc,cd->abd", X, MATRIX),
    call("...c, cd -> ...d", X, MATRIX).but(keras_lacks="spaces"),
    call("...c,cd->...d", X, MATRIX),
    call("abc,adc", X, Y),
    call("...c,c", X, VECTOR),
    call("abc->ca", X),
    call("ii->i", floats(4, 4)),
    call("abc,c,cd->", X, VECTOR, MATRIX),
    call("abc,cd->abd", INTS, integers(4, 2)),
)
