"""The overloads that can be replayed: whose oracle judges each, and which of its dimensions are independent.

Nothing else is ever called, whatever a recording names. A name stands for all its overloads, in place too.
"""

from functools import cache
from typing import NamedTuple

from torchstone.catalogue.operator import Operator
from torchstone.models.replay import independent_dims as dims
from torchstone.models.replay.independent_dims import Rule, along, planes
from torchstone.operators.families import catalogue

#: By rule, `NAME=OPERATOR`, or a name that an operator has, perhaps after `nn.functional.` or `aten.`.
_TABLE: dict[Rule | None, str] = {
    dims.pointwise: """
        abs neg sign sgn reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan
        sinh cosh tanh asinh acosh atanh sigmoid logit erf erfc erfinv ceil floor round trunc frac nan_to_num
        isnan isinf isneginf isposinf signbit logical_not bitwise_not conj_physical angle
        add sub rsub mul div=div.no_rounding_mode floor_divide remainder fmod pow atan2 hypot copysign xlogy
        logaddexp maximum minimum fmax fmin clamp clamp_min clamp_max lerp addcmul addcdiv where masked_fill
        eq ne lt le gt ge logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor
        bitwise_left_shift bitwise_right_shift __lshift__=bitwise_left_shift __rshift__=bitwise_right_shift
        complex polar lgamma digamma sinc deg2rad rad2deg logaddexp2 heaviside
        hardshrink hardshrink_backward softshrink softshrink_backward logit_backward
        relu gelu silu mish celu elu=aten.elu leaky_relu hardtanh hardsigmoid hardswish softplus threshold
        gelu_backward silu_backward mish_backward elu_backward leaky_relu_backward hardtanh_backward
        hardsigmoid_backward hardswish_backward softplus_backward threshold_backward sigmoid_backward
        tanh_backward native_dropout_backward
        clone copy=to _to_copy=to alias=alias_copy detach=alias_copy lift_fresh=alias_copy expand
        fill zero=zero_
        empty zeros ones full empty_like zeros_like ones_like full_like new_empty new_zeros new_ones new_full
        empty_strided new_empty_strided
    """,
    dims.foreach: """
        _foreach_add _foreach_sub _foreach_mul _foreach_div _foreach_addcmul _foreach_addcdiv _foreach_lerp
        _foreach_sqrt _foreach_rsqrt _foreach_reciprocal _foreach_neg _foreach_abs _foreach_sign _foreach_pow
        _foreach_maximum _foreach_minimum _foreach_clamp_min _foreach_clamp_max _foreach_copy _foreach_zero
        _foreach_exp _foreach_log _foreach_tanh _foreach_sigmoid _foreach_round _foreach_clone
        _fused_adam=aten._fused_adam_ _fused_adamw=aten._fused_adamw_ _fused_sgd=aten._fused_sgd_
        _fused_adagrad=aten._fused_adagrad_
    """,
    along(): "t transpose permute unsqueeze",
    along("dim"): """
        slice select split split_with_sizes unsafe_split unbind cat slice_scatter squeeze
        sum mean prod amax amin aminmax argmax argmin all any var std var_mean std_mean logsumexp
        max=max.reduction_with_dim min=min.reduction_with_dim linalg_vector_norm=linalg.vector_norm
        nansum count_nonzero cumsum cumprod logcumsumexp cummax cummin sort topk kthvalue glu glu_backward
        _softmax=softmax _log_softmax=log_softmax _safe_softmax=softmax
        _softmax_backward_data _log_softmax_backward_data
    """,
    along("dims"): "roll flip",
    along("dimension"): "unfold=unfold",
    dims.reshaped: "view _unsafe_view=view",
    dims.spread: "slice_backward=slice select_backward=select",
    dims.indexed: "index_select index_add index_copy index_fill",
    dims.gathered: "gather scatter scatter_add scatter_reduce=scatter_reduce.sum",
    dims.advanced_indexing: "index=aten.index.Tensor index_put _index_put_impl=index_put",
    dims.embedding: "embedding",
    dims.embedding_backward: "embedding_dense_backward",
    dims.repeated: "repeat",
    dims.padded: "constant_pad_nd",
    dims.product: "mm bmm addmm baddbmm _addmm_activation _int_mm",
    dims.convolution: "convolution",
    dims.convolution_backward: "convolution_backward",
    dims.attention: "scaled_dot_product_attention",
    dims.channels: """
        native_batch_norm native_batch_norm_backward
        _native_batch_norm_legit _native_batch_norm_legit_no_training
    """,
    dims.lines: "native_layer_norm native_layer_norm_backward rms_norm",
    dims.losses: "nll_loss_forward nll_loss_backward",
    planes(1): """
        reflection_pad1d reflection_pad1d_backward replication_pad1d replication_pad1d_backward
        upsample_nearest1d upsample_nearest1d_backward upsample_linear1d upsample_linear1d_backward
        _upsample_nearest_exact1d _upsample_nearest_exact1d_backward
    """,
    planes(2): """
        tril triu max_pool2d_with_indices=aten.max_pool2d_with_indices
        max_pool2d_with_indices_backward=aten.max_pool2d_with_indices_backward
        avg_pool2d avg_pool2d_backward _adaptive_avg_pool2d _adaptive_avg_pool2d_backward
        adaptive_max_pool2d=aten.adaptive_max_pool2d
        reflection_pad2d reflection_pad2d_backward replication_pad2d replication_pad2d_backward
        upsample_nearest2d upsample_nearest2d_backward upsample_bilinear2d upsample_bilinear2d_backward
        upsample_bicubic2d upsample_bicubic2d_backward
        _upsample_nearest_exact2d _upsample_nearest_exact2d_backward
        _upsample_bilinear2d_aa=aten._upsample_bilinear2d_aa _upsample_bicubic2d_aa
    """,
    planes(3): """
        max_pool3d_with_indices max_pool3d_with_indices_backward avg_pool3d avg_pool3d_backward
        upsample_nearest3d upsample_nearest3d_backward upsample_trilinear3d upsample_trilinear3d_backward
        _adaptive_avg_pool3d _adaptive_avg_pool3d_backward _upsample_nearest_exact3d
        reflection_pad3d reflection_pad3d_backward replication_pad3d replication_pad3d_backward
    """,
    None: """
        arange linspace eye scalar_tensor _local_scalar_dense=item equal stack select_scatter diagonal
        as_strided view_as_real view_as_complex pixel_shuffle pixel_unshuffle im2col col2im
        nonzero masked_select masked_scatter isin histc bincount bucketize searchsorted
        repeat_interleave diag_embed diagonal_scatter trace tril_indices triu_indices rot90
        mv dot addmv addr linalg_cross=linalg.cross _grouped_mm _foreach_norm _foreach_max
        native_group_norm native_group_norm_backward _weight_norm_interface _weight_norm_interface_backward
        mse_loss=aten.mse_loss mse_loss_backward nll_loss2d_forward nll_loss2d_backward
        huber_loss=aten.huber_loss huber_loss_backward
        smooth_l1_loss=aten.smooth_l1_loss smooth_l1_loss_backward
        binary_cross_entropy=aten.binary_cross_entropy binary_cross_entropy_backward
        binary_cross_entropy_with_logits grid_sampler_2d grid_sampler_2d_backward grid_sampler_3d
        native_dropout bernoulli uniform normal=normal.in_place exponential multinomial
        rand=rand_like rand_like randn randn_like randint
    """,
}


class Replayable(NamedTuple):
    op: Operator
    rule: Rule | None


@cache
def replayable() -> dict[str, Replayable]:
    """By the name of the overloads' packet, less the underscore of those that work in place."""
    found = {}
    for rule, entries in _TABLE.items():
        for packet, _, name in (entry.partition("=") for entry in entries.split()):
            names = [name] if name else [packet, f"nn.functional.{packet}", f"aten.{packet}"]
            if op := next(filter(None, map(catalogue().get, names)), None):
                found[packet] = Replayable(op, rule)
    return found
