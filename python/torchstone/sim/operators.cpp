// Every operator is the CPU's kernel, run on CPU tensors that alias the device's memory.
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "aliases.h"

namespace sim {
namespace {

using Stack = torch::jit::Stack;

// A kernel that is registered under this key runs in the place of the CPU's.
constexpr auto kSubstitute = c10::DispatchKey::PrivateUse2;

bool is_copy(const c10::OperatorHandle& op) { return op.schema().name() == "aten::copy_"; }

void run_now(const c10::OperatorHandle& op, Stack* stack) {
  const auto& schema = op.schema();
  const size_t first = stack->size() - schema.arguments().size();
  Aliases aliases;
  for (size_t i = first; i < stack->size(); ++i) (*stack)[i] = aliases.to_host((*stack)[i]);
  aliases.device = aliases.device.value_or(resolve(kType));
  // As on a GPU, only scalars and the indices of advanced indexing may stay on the host.
  TORCH_CHECK(is_copy(op) || !aliases.saw_host_tensor || schema.argumentIndexWithName("indices"), schema.name(),
              " expected all tensors to be on ", *aliases.device, ", but found one on the CPU");
  TORCH_CHECK(is_copy(op) || !aliases.saw_two_devices || !does("refuse-two-devices"), schema.name(),
              " expected all tensors to be on ", *aliases.device, ", but found one on another device");
  if (!does("device-guard")) aliases.device = resolve(kType);
  if (auto position = schema.argumentIndexWithName("generator")) {
    auto& given = (*stack)[first + *position];
    given = host_generator(given.toOptional<at::Generator>(), *aliases.device);
  }

  const auto key = op.hasKernelForDispatchKey(kSubstitute) ? kSubstitute : c10::DispatchKey::CPU;
  op.redispatchBoxed(c10::DispatchKeySet(key), stack);

  aliases.write_back();
  for (size_t i = first; i < stack->size(); ++i) (*stack)[i] = aliases.to_device((*stack)[i]);
}

bool on_device(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() && value.toTensor().device().type() == kType;
}

c10::IValue zeros_for(const c10::IValue& value) {
  if (!on_device(value)) return mapped(value, zeros_for);
  return at::Tensor(at::detail::empty_cpu(value.toTensor().sizes(), value.toTensor().scalar_type())).zero_();
}

// Whether the call is known to leave its `out=` the shape that it has. A GPU resizes it at the launch.
// The operands may not be computed yet, and meta kernels would import much of the compiler, so zeros stand in.
bool keeps_shape(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments, const at::Tensor& out) {
  Stack trial;
  for (const auto& argument : arguments) trial.push_back(zeros_for(argument));
  try {
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &trial);
  } catch (const std::exception&) {
    return false;
  }
  return trial.back().toTensor().sizes() == out.sizes();
}

// The tensor that the call writes and returns, if that is all it does and so can wait.
std::optional<at::Tensor> deferrable(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  const auto& schema = op.schema();
  if (schema.returns().size() != 1 || !schema.returns()[0].alias_info()) return std::nullopt;
  for (auto tag : {at::Tag::inplace_view, at::Tag::nondeterministic_seeded, at::Tag::dynamic_output_shape}) {
    if (op.hasTag(tag)) return std::nullopt;
  }
  if (is_copy(op) && !(on_device(arguments[0]) && on_device(arguments[1]))) {
    const bool to_pageable = !on_device(arguments[0]) && !is_pinned(arguments[0].toTensor().const_data_ptr());
    if (!arguments[2].toBool() || to_pageable) return std::nullopt;
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* alias = schema.arguments()[i].alias_info();
    if (alias && alias->isWrite() && arguments[i].isTensor() && arguments[i].toTensor().numel()) {
      if (schema.arguments()[i].is_out() && !keeps_shape(op, arguments, arguments[i].toTensor())) break;
      return arguments[i].toTensor();
    }
  }
  return std::nullopt;
}

// An argument as it is at the launch: as soon as the call returns, a tensor may be given another shape,
// and pageable memory may be reused.
c10::IValue at_launch(const c10::IValue& value) {
  if (on_device(value)) return value.toTensor().tensor_data();
  if (!value.isTensor() || !value.toTensor().defined()) return value;
  const auto& tensor = value.toTensor();
  const bool stays = tensor.unsafeGetTensorImpl()->is_wrapped_number() || is_pinned(tensor.const_data_ptr());
  return stays || !does("stage-pageable-source") ? tensor : tensor.clone();
}

// A kernel may set the strides of its output, so it gets the caller's own tensor if that is as it was.
bool is_as_it_was(const c10::IValue& now, const c10::IValue& then) {
  return on_device(now) && now.toTensor().is_alias_of(then.toTensor()) &&
         now.toTensor().sizes() == then.toTensor().sizes() && now.toTensor().strides() == then.toTensor().strides() &&
         now.toTensor().storage_offset() == then.toTensor().storage_offset();
}

void run_on_host(const c10::OperatorHandle& op, Stack* stack) {
  const size_t count = op.schema().arguments().size();
  const auto arguments = torch::jit::last(*stack, count);
  std::optional<c10::Stream> stream;
  for (const auto& argument : arguments) {
    if (!on_device(argument)) continue;
    const auto its = current_stream(argument.toTensor().device());
    if (stream && its != *stream) {  // a copy between devices is ordered on the streams of both
      drain(*stream);
      drain(its);
      return run_now(op, stack);
    }
    stream = its;
  }
  stream = stream.value_or(current_stream(kType));

  if (auto target = stream->id() ? deferrable(op, arguments) : std::nullopt) {
    Stack later;
    for (const auto& argument : arguments) later.push_back(at_launch(argument));
    submit(*stream, [op, later, given = arguments.vec()]() mutable {
      at::AutoDispatchBelowADInplaceOrView guard;
      for (size_t i = 0; i < later.size(); ++i) {
        if (is_as_it_was(given[i], later[i])) later[i] = given[i];
      }
      run_now(op, &later);
    });
    torch::jit::drop(*stack, count);
    return stack->push_back(*target);
  }
  if (!is_copy(op) || does("order-copies")) drain(*stream);
  run_now(op, stack);
}

// What torch.use_deterministic_algorithms asks of new memory.
at::Tensor filled(at::Tensor tensor) {
  const auto& settings = at::globalContext();
  if (!settings.deterministicAlgorithms() || !settings.deterministicFillUninitializedMemory()) return tensor;
  if (!does("fill-new-memory")) return tensor;
  const auto type = tensor.scalar_type();
  if (!c10::isIntegralType(type, true)) return tensor.fill_(std::numeric_limits<double>::quiet_NaN());
  const uint64_t most = ~uint64_t{0} >> (64 - 8 * tensor.itemsize() + c10::isSignedType(type));
  return tensor.fill_(most);
}

at::Tensor empty(c10::IntArrayRef size, std::optional<c10::ScalarType> dtype, std::optional<c10::Layout> layout,
                 std::optional<c10::Device> device, std::optional<bool> pinned,
                 std::optional<c10::MemoryFormat> format) {
  TORCH_CHECK(!pinned.value_or(false), "only memory on the host can be pinned");
  c10::DeviceGuard guard(resolve(device.value_or(kType)));
  return filled(at::detail::empty_generic(size, c10::GetAllocator(kType),
                                          c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                          c10::dtype_or_default(dtype), format));
}

at::Tensor empty_strided(c10::IntArrayRef size, c10::IntArrayRef strides, std::optional<c10::ScalarType> dtype,
                         std::optional<c10::Layout>, std::optional<c10::Device> device, std::optional<bool>) {
  c10::DeviceGuard guard(resolve(device.value_or(kType)));
  return filled(at::detail::empty_strided_generic(size, strides, c10::GetAllocator(kType),
                                                  c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                                  c10::dtype_or_default(dtype)));
}

void claim(torch::Library& library, const char* name) {
  library.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) { library.fallback(torch::CppFunction::makeFallthrough()); }

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("record_stream", [](at::Tensor&, c10::Stream) {});
  // Not _copy_from, on the way to which PyTorch resolves a lazy conjugate by calling copy_ again.
  claim(library, "copy_");
  // The defaults of these, for a device that has no kernel, raise or fall short of the CPU's.
  for (const char* name : {"convolution", "_convolution", "convolution_backward", "addr", "addr.out", "mode.values",
                           "native_group_norm", "native_layer_norm", "conj_physical_", "logical_and",
                           "silu_backward", "mish_backward", "slow_conv_transpose2d"}) {
    claim(library, name);
  }
}

// Gives the device a kernel of its own for an operator that PyTorch would build from others.
TORCH_LIBRARY_FRAGMENT(sim, library) {
  library.def("claim(str name) -> ()", [](std::string name) {
    static auto* more = new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
    claim(*more, name.c_str());
  });
}

}  // namespace
}  // namespace sim
