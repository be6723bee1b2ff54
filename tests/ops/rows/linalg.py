import numpy as np
import scipy.linalg

from tests.helpers import floats, integers
from tests.ops.contract import COMPLEX, INTS, VECTOR, X, call, invalid, kinks, rows

SQUARE = floats(5, 3, 3) + 3 * np.eye(3, dtype="float32")[[1, 2, 0]]  # it needs pivoting
DEFINITE = (SQUARE @ SQUARE.mT / 8 + np.eye(3)).astype("float32")
LOWER = np.linalg.cholesky(DEFINITE)
TALL, FLAT = floats(5, 4, 2), floats(2, 4)
LOW_RANK = np.float32([[1, 2], [2, 4], [0, 0]])
HERMITIAN = (DEFINITE + 0.25j * (SQUARE - SQUARE.mT) / 4).astype("complex64")


def each(fn):
    return lambda x, *args, **kwargs: [
        np.stack(ys) for ys in zip(*[fn(m, *args, **kwargs) for m in x], strict=True)
    ]


def sizes(outputs):
    """Vectors are known only up to a sign or phase."""
    return [np.abs(y) for y in outputs]


def ordered(outputs):
    values, vectors = outputs
    order = np.argsort(np.round(values.real + values.imag / 7, 3))
    return np.take_along_axis(values, order, -1), np.abs(
        np.take_along_axis(vectors, order[:, None], -1)
    )


rows(
    "cholesky",
    lambda x, upper=False: np.linalg.cholesky(x, upper=upper),
    call(DEFINITE),
    call(DEFINITE, True),
    call(HERMITIAN),
)
rows(
    "cholesky_inverse",
    lambda x, upper=False: np.linalg.inv(DEFINITE[: len(x)]),
    call(LOWER),
    call(LOWER.mT.copy(), True),
)
rows("det", np.linalg.det, call(SQUARE / 3), call(HERMITIAN / 3), call(integers(3, 3)))
rows(
    "slogdet",
    np.linalg.slogdet,
    call(SQUARE),
    call(SQUARE[0, ::-1]),
    call(np.zeros((2, 2), "float32")).but(smooth=False),
)
rows("logdet", lambda x: np.linalg.slogdet(x)[1], call(DEFINITE))
rows("inv", np.linalg.inv, call(SQUARE), call(HERMITIAN))
rows("eig", np.linalg.eig, call(SQUARE).but(settle=ordered, dtype="complex64"))
rows(
    "eigh",
    np.linalg.eigh,
    call(DEFINITE).but(settle=sizes),
    call(HERMITIAN).but(settle=sizes, keras_lacks="real eigenvalues in its node"),
)
rows(
    "lu_factor",
    each(scipy.linalg.lu_factor),
    call(SQUARE),
    call(floats(3, 6, 6)).but(smooth=False),
    call(floats(2, 4, 3)).but(smooth=False),
    call(floats(2, 3, 4)).but(smooth=False),
)
rows(
    "qr",
    np.linalg.qr,
    call(TALL).but(settle=sizes),
    call(FLAT).but(settle=sizes),
    call(floats(3, 2), "complete").but(settle=sizes),
)
rows(
    "svd",
    np.linalg.svd,
    call(floats(3, 2)).but(settle=sizes),
    call(TALL, False).but(settle=sizes),
    call(TALL, compute_uv=False),
)
rows(
    "solve",
    np.linalg.solve,
    call(SQUARE, floats(5, 3, 2)),
    call(SQUARE[0], floats(3)),
    call(SQUARE[0], floats(5, 3, 2)).but(keras_lacks="broadcasting"),
)
rows("solve", lambda a, b: np.linalg.solve(a, b[..., None])[..., 0], call(SQUARE, floats(5, 3)))
rows(
    "solve_triangular",
    scipy.linalg.solve_triangular,
    call(DEFINITE[0], floats(3)),
    call(DEFINITE, floats(5, 3, 2), lower=True),
)
rows(
    "pinv",
    np.linalg.pinv,
    call(TALL),
    call(FLAT),
    call(LOW_RANK, 1e-4).but(smooth=False),
    call(FLAT, rcond=0.99).but(smooth=False),
)
rows(
    "lstsq",
    lambda a, b, rcond=None: np.linalg.lstsq(a, b, rcond)[0],
    call(TALL[0], VECTOR),
    call(FLAT, floats(2, 3)),
    call(LOW_RANK, floats(3), 1e-3).but(smooth=False),
)
rows(
    "matrix_rank",
    np.linalg.matrix_rank,
    call(TALL),
    call(LOW_RANK).but(smooth=False),
    call(SQUARE, tol=3.0).but(smooth=False),
)
rows(
    "matrix_power",
    np.linalg.matrix_power,
    *[call(SQUARE / 3, n) for n in (0, 1, 5, -2)],
    call(integers(3, 3), 3),
)
rows(
    "norm",
    np.linalg.norm,
    call(X).but(keras_lacks="three axes"),
    call(INTS, axis=0, keepdims=True),
    call(COMPLEX, axis=1).but(keras_lacks="real norms in its node"),
    *[call(X, order, -1) for order in (0, 1, -1, 3, 0.5, np.inf, -np.inf)],
    *[
        call(X, order, (2, 1), order == 1)
        for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
    ],
)

invalid(
    "cholesky det inv eig eigh slogdet cholesky_inverse",
    ValueError,
    call(TALL),
    call(VECTOR),
)
invalid("qr svd pinv matrix_rank", ValueError, call(VECTOR))
invalid("cholesky", ValueError, call(-DEFINITE))
invalid("inv", ValueError, call(np.ones((2, 2), "float32")))
invalid(
    "solve solve_triangular",
    ValueError,
    call(SQUARE[0], VECTOR),
    call(np.zeros((4, 4), "float32"), VECTOR),
)
invalid("lstsq", ValueError, call(FLAT, VECTOR))
invalid("qr", ValueError, call(TALL, "raw"))
invalid("norm", ValueError, call(VECTOR, "fro"), call(FLAT, 3), call(X, 2))

kinks("norm", [0, 0], *[call(np.float32([0, 0]), order) for order in (None, 1, 3, np.inf)])
kinks("normalize", None, call(np.float32([0, 0]), epsilon=0.5))
