"""The names of the operators that real models call. Importing this loads no torch."""

_FUNCTIONAL = """
    linear scaled_dot_product_attention embedding embedding_bag one_hot
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d unfold
    avg_pool1d avg_pool2d avg_pool3d max_pool1d max_pool2d max_pool3d
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool2d
    interpolate.nearest interpolate.bilinear interpolate.bicubic interpolate.linear interpolate.trilinear
    grid_sample pad.constant pad.reflect pad.replicate pixel_shuffle
    layer_norm rms_norm group_norm batch_norm instance_norm normalize
    relu gelu silu leaky_relu elu hardswish hardtanh softplus glu dropout
    cross_entropy nll_loss mse_loss binary_cross_entropy_with_logits ctc_loss
"""
_OTHERS = """
    mm bmm addmm baddbmm matmul mv torch._scaled_mm
    add sub mul div.no_rounding_mode pow addcmul addcdiv lerp clamp where masked_fill maximum eq lt
    neg abs exp log sqrt rsqrt sigmoid tanh sin cos erf
    sum mean var var_mean amax max.reduction_with_dim min.reduction_with_dim max.reduction_no_dim
    argmax argmin all any logsumexp linalg.vector_norm cumsum softmax log_softmax
    sort topk multinomial nonzero
    index_select gather scatter scatter_add index_add index_copy index_put __getitem__ masked_select
    cat stack clone contiguous to fill repeat roll flip tril triu
    _foreach_add _foreach_mul _foreach_addcdiv _foreach_addcmul _foreach_lerp _foreach_sqrt _foreach_norm
    _foreach_copy
"""
#: By full name.
MODEL_OPERATORS = frozenset((*(f"nn.functional.{name}" for name in _FUNCTIONAL.split()), *_OTHERS.split()))
