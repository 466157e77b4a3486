// CPU tensors over the device's memory, and the way back.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/core/CPUAllocator.h>

#include "device.h"

namespace sim {

inline void copy_geometry(const at::Tensor& from, const at::Tensor& to) {
  to.unsafeGetTensorImpl()->set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
  to._set_conj(from.is_conj());
  to._set_neg(from.is_neg());
}

inline at::Tensor tensor_like(const at::Tensor& model, c10::Storage storage, c10::DispatchKey key) {
  c10::DispatchKeySet keys(key);
  if (model._is_zerotensor()) keys = keys.add(c10::DispatchKey::ZeroTensor);
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, model.dtype());
  copy_geometry(model, tensor);
  return tensor;
}

// A list of tensors with `function` applied to each. Any other value stays as it is.
template <typename Function>
c10::IValue mapped(const c10::IValue& value, Function function) {
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList result(value.toList().elementType());
  for (const auto& item : value.toListRef()) result.push_back(function(item));
  return result;
}

// The aliases of one call. Tensors that share a storage on the device share one on the host.
class Aliases {
 public:
  std::optional<c10::Device> device;
  bool saw_host_tensor = false;
  bool saw_two_devices = false;

  c10::IValue to_host(const c10::IValue& value) {
    if (value.isTensor()) return to_host(value.toTensor());
    if (value.isDevice() && value.toDevice().type() == kType) {
      device = resolve(value.toDevice());
      return c10::Device(c10::kCPU);
    }
    if (value.isStorage()) return to_host(value.toStorage());
    return mapped(value, [this](const c10::IValue& item) { return to_host(item); });
  }

  at::Tensor to_host(const at::Tensor& tensor) {
    if (!tensor.defined() || tensor.device().type() != kType) {
      saw_host_tensor |= tensor.defined() && tensor.dim() > 0;
      return tensor;
    }
    device = device.value_or(tensor.device());
    saw_two_devices |= tensor.device() != *device;
    for (auto& [there, here] : tensors_) {
      if (there.is_same(tensor)) return here;
    }
    return tensors_.emplace_back(tensor, tensor_like(tensor, to_host(tensor.storage()), c10::DispatchKey::CPU)).second;
  }

  // Gives the device's tensors whatever the kernel resized.
  void write_back() {
    for (auto& [there, here] : storages_) {
      if (here.data() != there.data()) take_memory(here, there);
    }
    for (auto& [there, here] : tensors_) {
      auto storage = to_device(here.storage());
      if (!storage.is_alias_of(there.storage())) there.unsafeGetTensorImpl()->set_storage_keep_dtype(storage);
      if (here.sizes() != there.sizes() || here.strides() != there.strides() ||
          here.storage_offset() != there.storage_offset() || here.is_conj() != there.is_conj()) {
        copy_geometry(here, there);
      }
    }
  }

  c10::IValue to_device(const c10::IValue& value) {
    if (!value.isTensor()) return mapped(value, [this](const c10::IValue& item) { return to_device(item); });
    const auto& tensor = value.toTensor();
    if (!tensor.defined()) return value;
    for (auto& [there, here] : tensors_) {
      if (here.is_same(tensor)) return there;
    }
    TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == c10::kStrided, "the simulated device has only dense tensors");
    return tensor_like(tensor, to_device(tensor.storage()), c10::DispatchKey::PrivateUse1);
  }

 private:
  c10::Storage to_host(const c10::Storage& storage) {
    for (auto& [there, here] : storages_) {
      if (there.is_alias_of(storage)) return here;
    }
    c10::Storage alias({}, storage.nbytes(), {storage.mutable_data(), c10::kCPU}, c10::GetCPUAllocator(), true);
    return storages_.emplace_back(storage, alias).second;
  }

  c10::Storage to_device(const c10::Storage& storage) {
    for (auto& [there, here] : storages_) {
      if (here.is_alias_of(storage)) return there;
    }
    c10::Storage fresh({}, 0, {nullptr, *device}, c10::GetAllocator(kType), true);
    take_memory(storage, fresh);
    return storages_.emplace_back(fresh, storage).first;
  }

  static void take_memory(const c10::Storage& from, const c10::Storage& to) {
    to.set_data_ptr_noswap(adopt(from, to.device()));
    to.set_nbytes(from.nbytes());
  }

  std::vector<std::pair<at::Tensor, at::Tensor>> tensors_;
  std::vector<std::pair<c10::Storage, c10::Storage>> storages_;
};

}  // namespace sim
