"""The ATen overloads that have a kernel of their own on CUDA, MPS or XPU, and why no case calls some.

`checks/accelerator_kernels.py` writes the list beside this file.
"""

from fnmatch import fnmatchcase
from pathlib import Path

from torchstone.catalogue.aten import overload_named

#: Patterns for overloads, separated by spaces.
REASONS = {
    "it wraps one vendor's library, and on that device the public operator's cases end in it": """
        cudnn_* _cudnn_* _use_cudnn_* miopen_* _use_miopen_* _mps_* mps_* _lstm_mps lstm_mps_backward
        *_for_mps _triton_* _copy_from _copy_from_and_resize
    """,
    "it takes 2:4 sparse matrices, in a format that is one vendor's": "_cslt_* *_sparse_semi_structured*",
    "its weights are in one library's private order": "_mixed_dtypes_linear",
    "the backend decides which calls it gets, and the public operator's cases end in it": """
        _fused_sdp_choice _scaled_dot_product_fused_attention_overrideable
    """,
    "it needs FlashAttention 3, which is installed apart": "*flash_attention*.quantized",
    "it is a fitted approximation with no stated error, so no bound can be derived": """
        _standard_gamma_grad _dirichlet_grad
    """,
    "only MPS has a kernel, in which the public operator's cases end": "linear max_pool2d",
    "the public operator's cases end in it": "randperm.generator_out",
    "CUDA's kernel only raises": "sspaddmm.out",
    "it is a private step of strided nested tensors, whose public operators have cases": """
        _nested_compute_contiguous_strides_offsets _nested_tensor_from_mask* _nested_view_from_buffer
    """,
    "its result is one device's own random stream": "_philox_* _fill_mem_eff_dropout_mask_",
}


def accelerator_overloads() -> list[str]:
    """Those of torch 2.13 that the installed torch has too."""
    listed = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").split()
    return [name for name in listed if overload_named(name)]


def reason_for(name: str) -> str | None:
    matching = (why for why, globs in REASONS.items() if any(fnmatchcase(name, x) for x in globs.split()))
    return next(matching, None)
