"""The operators in whose calls a NaN or a wide integer cannot stand just anywhere."""

from torchstone.operators import dtypes, old_describe
from torchstone.operators.linalg.problem_table import PROBLEMS
from torchstone.operators.special.window_calls import WINDOWS

_REASONS = {
    "it has no tensor operand": (
        *("arange", "empty", "empty_permuted", "empty_strided", "eye", "full", "ones", "scalar_tensor"),
        *("zeros", "tril_indices", "triu_indices", *WINDOWS),
    ),
    "its operands are limits, which must be finite": ("linspace", "logspace"),
    "PyTorch leaves open what decompositions do with NaN": (
        *PROBLEMS,
        *("linalg.norm", "linalg.matrix_norm", "linalg.tensorinv", "norm.nuc"),
    ),
    "its operand is an index": ("bincount", "nn.functional.one_hot"),
    "it refuses NaN in some calls": (
        *("cov", "histc", "histogram", "histogramdd", "quantile", "nanquantile"),
        "nn.functional.binary_cross_entropy",
    ),
    "whether a NaN that is masked, or on no path, reaches the result is open": (
        "nn.functional.scaled_dot_product_attention",
        "nn.functional.multi_head_attention_forward",
        "nn.functional.ctc_loss",
    ),
}
for _reason, _names in _REASONS.items():
    old_describe(*_names, without={"outliers": _reason})

# Wide integers would overflow its squares, or unsort its sequence.
old_describe("nn.functional.cosine_embedding_loss", "searchsorted", only={"outliers": dtypes.INEXACT})
# NaN has no place in the order of rows.
old_describe("unique", only={"outliers": dtypes.INTEGERS})
