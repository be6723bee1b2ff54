"""What `.keras` files call each op. These names are Keras', and part of the file format."""

from __future__ import annotations

from cornu.common.registry import OPS

_OPS_BY_MODULE = {
    "core": "associative_scan cast cond convert_to_tensor fori_loop map saturate_cast "
    "scan scatter scatter_update slice slice_update stop_gradient switch unstack "
    "vectorized_map while_loop",
    "einops": "rearrange",
    "image": "affine_transform crop_images elastic_transform extract_patches "
    "extract_patches_3d gaussian_blur hsv_to_rgb map_coordinates pad_images "
    "perspective_transform reconstruct_patches resize rgb_to_grayscale rgb_to_hsv "
    "scale_and_translate sobel_edges ssim",
    "linalg": "cholesky cholesky_inverse det eig eigh inv lstsq lu_factor matrix_power "
    "matrix_rank norm pinv qr solve solve_triangular svd",
    "math": "cdist erf erfc erfinv extract_sequences fft fft2 gammainc ifft2 in_top_k "
    "irfft istft lgamma logdet logsumexp rfft rsqrt segment_max segment_min segment_prod "
    "segment_sum stft top_k view_as_complex view_as_real",
    "nn": "adaptive_average_pool adaptive_max_pool average_pool batch_normalization "
    "binary_crossentropy categorical_crossentropy celu conv conv_transpose ctc_decode "
    "ctc_loss depth_to_space depthwise_conv dot_product_attention elu fold gelu glu "
    "hard_shrink hard_sigmoid hard_silu hard_tanh layer_normalization leaky_relu "
    "linear_cross_entropy "
    "log_sigmoid log_softmax max_pool moments multi_hot normalize one_hot polar psnr relu "
    "relu6 rms_normalization selu separable_conv sigmoid silu soft_shrink softmax "
    "softplus softsign space_to_depth sparse_categorical_crossentropy sparse_plus "
    "sparse_sigmoid sparsemax squareplus tanh_shrink threshold unfold",
    "numpy": "absolute add all allclose angle any append arange arccos arccosh arcsin "
    "arcsinh arctan arctan2 arctanh argmax argmin argpartition argsort array array_split "
    "average bincount bitwise_and bitwise_invert bitwise_or bitwise_xor broadcast_to cbrt "
    "ceil clip column_stack concatenate conj copy copysign corrcoef correlate cos cosh "
    "count_nonzero cov cross cumprod cumsum deg2rad diag diagflat diagonal diff digitize "
    "divide divide_no_nan dot dsplit dstack einsum empty_like equal exp exp2 expand_dims "
    "expm1 fabs flip fliplr flipud float_power floor floor_divide fmax fmin fmod full "
    "full_like gcd geomspace get_item greater greater_equal heaviside histogram hsplit "
    "hstack hypot i0 imag inner isclose isfinite isin isinf isnan isneginf isposinf "
    "isreal kron lcm ldexp left_shift less less_equal linspace log log10 log1p log2 "
    "logaddexp logaddexp2 logical_and logical_not logical_or logical_xor logspace matmul "
    "max maximum mean median meshgrid min minimum mod moveaxis multiply nan_to_num "
    "nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin "
    "nanpercentile nanprod nanquantile nanstd nansum nanvar negative nextafter nonzero "
    "not_equal ones_like outer pad percentile power prod ptp quantile rad2deg ravel real "
    "reciprocal repeat reshape right_shift roll rot90 round searchsorted select sign "
    "signbit sin sinc sinh size slogdet sort split sqrt square squeeze stack std subtract "
    "sum swapaxes take take_along_axis tan tanh tensordot tile trace transpose trapezoid "
    "tril triu trunc unique unravel_index vander var vdot view vsplit vstack where "
    "zeros_like",
}
_MODULES = {op: module for module, ops in _OPS_BY_MODULE.items() for op in ops.split()}
# Files name an op in camel case, apart from these.
_CLASS_NAMES = {
    name.lower(): name
    for name in (
        "AllClose CDist FFT FFT2 IFFT2 IRFFT ISTFT IsIn PSNR RFFT SearchSorted SSIM STFT SVD"
    ).split()
} | {
    "batch_normalization": "BatchNorm",
    "ctc_decode": "CTCDecode",
    "ctc_loss": "CTCLoss",
    "hsv_to_rgb": "HSVToRGB",
    "layer_normalization": "LayerNorm",
    "rgb_to_grayscale": "RGBToGrayscale",
    "rgb_to_hsv": "RGBToHSV",
    "rms_normalization": "RMSNorm",
}
# Node classes in Keras' files that are another op's under a second name.
_ALIASES = {
    "Abs": "absolute",
    "Amax": "max",
    "Amin": "min",
    "BitwiseLeftShift": "left_shift",
    "BitwiseNot": "bitwise_invert",
    "BitwiseRightShift": "right_shift",
    "Conjugate": "conj",
    "TrueDivide": "divide",
}


def saved_module(op: str) -> str:
    """Name the module that files give for an op."""
    return f"keras.src.ops.{_MODULES[op]}"


def saved_class(op: str) -> str:
    """Name the class that files give for a call to an op."""
    return _CLASS_NAMES.get(op) or "".join(word.capitalize() for word in op.split("_"))


def op_named(name: str) -> str | None:
    """Return the op that a file means by the name of a function or class; None if there is none."""
    if name in OPS:
        return name
    return _ALIASES.get(name) or next((op for op in OPS if saved_class(op) == name), None)
