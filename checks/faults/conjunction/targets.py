"""The kernels that get conjunction faults. The counts follow, roughly, where models spend their time."""

from dataclasses import dataclass

_CONVOLUTIONS = "F.conv2d F.conv1d F.conv3d F.conv_transpose2d F.conv_transpose1d F.conv_transpose3d"

#: An overload, its number of faults, and the OpInfo operators that reach it. `F.` is `nn.functional.`.
#: After a `+` comes the number of faults in the gradients of a composite that backends fuse.
_TABLE = f"""
mm 14 mm matmul
addmm 12 addmm F.linear
bmm 12 bmm matmul
baddbmm 4 baddbmm
linear 14 F.linear
addmv 2 addmv mv
dot 1 dot
scaled_dot_product_attention 18+8 F.scaled_dot_product_attention
convolution 22 {_CONVOLUTIONS}
convolution_backward 16 {_CONVOLUTIONS}

native_layer_norm 7 F.layer_norm native_layer_norm
native_layer_norm_backward 5 F.layer_norm native_layer_norm
rms_norm 4+2 F.rms_norm
native_batch_norm 6 F.batch_norm native_batch_norm F.instance_norm
native_batch_norm_backward 4 F.batch_norm native_batch_norm F.instance_norm
native_group_norm 4 F.group_norm native_group_norm
native_group_norm_backward 3 F.group_norm native_group_norm
_softmax 7 softmax
_softmax_backward_data 3 softmax _softmax_backward_data
_log_softmax 4 log_softmax F.cross_entropy
_log_softmax_backward_data 2 log_softmax F.cross_entropy

max_pool2d_with_indices 3 F.max_pool2d
max_pool2d_with_indices_backward 2 F.max_pool2d max_pool2d_with_indices_backward
max_pool3d_with_indices 1 F.max_pool3d
avg_pool2d 2 F.avg_pool2d F.avg_pool1d
avg_pool2d_backward 2 F.avg_pool2d F.avg_pool1d
avg_pool3d 1 F.avg_pool3d
_adaptive_avg_pool2d 2 F.adaptive_avg_pool2d
_adaptive_avg_pool2d_backward 1 F.adaptive_avg_pool2d
adaptive_max_pool2d 1 F.adaptive_max_pool2d
upsample_nearest2d 2 F.interpolate.nearest
upsample_nearest2d_backward 1 F.interpolate.nearest
upsample_bilinear2d 2 F.interpolate.bilinear
upsample_bilinear2d_backward 1 F.interpolate.bilinear
upsample_bicubic2d 1 F.interpolate.bicubic
grid_sampler_2d 1 F.grid_sample grid_sampler_2d
constant_pad_nd 2 F.pad.constant constant_pad_nd
reflection_pad2d 1 F.pad.reflect
pixel_shuffle 1 F.pixel_shuffle
im2col 1 F.unfold

add.Tensor 7 add
mul.Tensor 7 mul
sub.Tensor 2 sub
div.Tensor 3 div.no_rounding_mode true_divide
pow.Tensor_Scalar 2 pow square
addcmul 2 addcmul
addcdiv 1 addcdiv
lerp.Scalar 1 lerp
where.self 3 where
masked_fill.Scalar 3 masked_fill
clamp 2 clamp
maximum 1 maximum
gt.Scalar 1 gt
eq.Tensor 1 eq
bitwise_and.Tensor 1 bitwise_and
neg 1 neg
exp 1 exp
log 1 log
sqrt 1 sqrt
rsqrt 1 rsqrt
sin 1 sin
cos 1 cos
tanh 1 tanh
tanh_backward 1 tanh
sigmoid 2 sigmoid
sigmoid_backward 1 sigmoid
relu 2 F.relu
threshold_backward 2 F.relu F.threshold
gelu 3 F.gelu
gelu_backward 2 F.gelu
silu 3 F.silu
silu_backward 2 F.silu
leaky_relu 1 F.leaky_relu
hardswish 1 F.hardswish
hardtanh 1 F.hardtanh F.relu6
softplus 1 F.softplus
glu 1 F.glu

sum.dim_IntList 7 sum
mean.dim 5 mean
var.correction 2 var
amax 2 amax
max.dim 2 max.reduction_with_dim
argmax 3 argmax
linalg_vector_norm 3 linalg.vector_norm
logsumexp 1 logsumexp
any.dim 1 any
cumsum 4 cumsum
cumprod 1 cumprod
topk 6 topk
sort.stable 4 sort argsort

embedding 4 F.embedding
embedding_dense_backward 3 F.embedding
_embedding_bag_forward_only 2 F.embedding_bag
index_select 3 index_select
gather 3 gather take_along_dim
index.Tensor 3 __getitem__
index_put 2 index_put
index_add 2 index_add
index_copy 2 index_copy
scatter.src 2 scatter
scatter_add 2 scatter_add
cat 5 cat
stack 1 stack
clone 3 clone contiguous
repeat 1 repeat
roll 1 roll
flip 1 flip
tril 1 tril
triu 1 triu

nll_loss_forward 3 F.nll_loss F.cross_entropy
nll_loss_backward 2 F.nll_loss F.cross_entropy
nll_loss2d_forward 1 F.nll_loss F.cross_entropy
mse_loss 1 F.mse_loss
mse_loss_backward 1 F.mse_loss
smooth_l1_loss 1 F.smooth_l1_loss
binary_cross_entropy_with_logits 1 F.binary_cross_entropy_with_logits

_foreach_add.List 2 _foreach_add
_foreach_mul.Scalar 1 _foreach_mul
_foreach_lerp.Scalar 1 _foreach_lerp
_foreach_addcmul.Scalar 1 _foreach_addcmul
_foreach_addcdiv.ScalarList 1 _foreach_addcdiv
_foreach_sqrt 1 _foreach_sqrt
_foreach_norm.Scalar 1 _foreach_norm
"""
#: Users see all the results of these. Those after the first of other forward kernels are saved for backward.
_SEVERAL_RESULTS = ("topk", "sort.", "max.", "_foreach")


@dataclass(frozen=True)
class Target:
    overload: str
    ops: tuple[str, ...]
    #: Whether the fault is in the gradients of a composite.
    in_gradient: bool = False

    @property
    def packet(self):
        return self.overload.partition(".")[0]

    @property
    def is_backward(self):
        return self.in_gradient or "backward" in self.overload

    @property
    def shows_all_results(self):
        return self.is_backward or self.overload.startswith(_SEVERAL_RESULTS)


def _slots():
    for overload, counts, *ops in map(str.split, filter(None, _TABLE.splitlines())):
        names = tuple(op.replace("F.", "nn.functional.") for op in ops)
        for in_gradient, count in enumerate(map(int, counts.split("+"))):
            for number in range(count):
                yield f"{overload}{'+' * in_gradient}#{number}", Target(overload, names, bool(in_gradient))


#: A set of faults has one for each slot, and no slot depends on another.
SLOTS = dict(_slots())
