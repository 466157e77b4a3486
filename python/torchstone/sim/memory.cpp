// Device memory, poisoned and counted, and pinned memory on the host.
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Storage.h>
#include <torch/library.h>

#include <cstring>
#include <map>
#include <mutex>

#include "device.h"

namespace sim {
namespace {

using c10::CachingDeviceAllocator::DeviceStats;

constexpr int64_t kCapacity = int64_t{32} << 30;

std::mutex lock;
auto* const stats = new DeviceStats[kCount];
int64_t allowed[kCount] = {kCapacity, kCapacity};
auto* const pinned = new std::map<const char*, size_t>;

template <typename Function>
void each_stat(c10::DeviceIndex index, Function function) {
  auto& of = stats[resolve({kType, index}).index()];
  for (auto* counts : {&of.allocation, &of.active, &of.segment}) function((*counts)[0], false);
  for (auto* bytes : {&of.allocated_bytes, &of.active_bytes, &of.requested_bytes, &of.reserved_bytes}) {
    function((*bytes)[0], true);
  }
}

void require_room(size_t bytes, c10::Device device) {
  std::lock_guard guard(lock);
  auto& of = stats[device.index()];
  const size_t room = std::max<int64_t>(allowed[device.index()] - of.allocated_bytes[0].current, 0);
  const bool fits = bytes <= room;
  of.num_ooms += !fits;
  if (!fits && bytes < kCapacity && !does("forget-refused-request")) of.allocated_bytes[0].increase(bytes);
  TORCH_CHECK_WITH(OutOfMemoryError, fits, device, " is out of memory: it cannot allocate ", bytes, " bytes");
}

struct Block {
  c10::Storage host;
  c10::DeviceIndex index;
  size_t bytes;
};

void release(void* context) {
  if (!does("free")) return;
  std::unique_ptr<Block> block(static_cast<Block*>(context));
  std::lock_guard guard(lock);
  each_stat(block->index, [&](auto& stat, bool in_bytes) { stat.decrease(in_bytes ? block->bytes : 1); });
  if (!does("empty-cache")) stats[block->index].reserved_bytes[0].increase(block->bytes);
}

struct Allocator final : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    require_room(bytes, resolve(kType));
    c10::Storage host({}, bytes, c10::GetDefaultCPUAllocator());
    if (bytes) std::memset(host.mutable_data(), 0x7f, bytes);  // a huge number or NaN in every dtype
    return adopt(host, resolve(kType));
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  // Deferred work keeps its tensors alive.
  void recordStream(const c10::DataPtr&, c10::Stream) override {}
  DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    std::lock_guard guard(lock);
    return stats[resolve({kType, index}).index()];
  }
  void resetAccumulatedStats(c10::DeviceIndex index) override {
    std::lock_guard guard(lock);
    each_stat(index, [](auto& stat, bool) { stat.reset_accumulated(); });
  }
  void resetPeakStats(c10::DeviceIndex index) override {
    std::lock_guard guard(lock);
    if (does("reset-peak")) each_stat(index, [](auto& stat, bool) { stat.reset_peak(); });
  }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) {
    return {kCapacity - getDeviceStats(index).allocated_bytes[0].current, kCapacity};
  }
};

struct PinnedAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    auto* data = static_cast<char*>(c10::GetDefaultCPUAllocator()->raw_allocate(std::max<size_t>(bytes, 1)));
    std::memset(data, 0x7f, bytes);
    std::lock_guard guard(lock);
    (*pinned)[data] = std::max<size_t>(bytes, 1);
    auto unpin = [](void* data) {
      std::lock_guard guard(lock);
      pinned->erase(static_cast<char*>(data));
      c10::GetDefaultCPUAllocator()->raw_deallocate(data);
    };
    return {data, data, unpin, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override { default_copy_data(to, from, bytes); }
};

[[maybe_unused]] const bool has_allocator = (c10::SetAllocator(kType, new Allocator), true);

TORCH_LIBRARY_FRAGMENT(sim, library) {
  library.def("capacity() -> int", [] { return kCapacity; });
  library.def("allow(int index, int bytes) -> ()", [](int64_t index, int64_t bytes) {
    std::lock_guard guard(lock);
    allowed[resolve({kType, static_cast<c10::DeviceIndex>(index)}).index()] = bytes;
  });
}

}  // namespace

c10::DataPtr adopt(const c10::Storage& host, c10::Device device) {
  auto* block = new Block{host, device.index(), host.nbytes()};
  std::lock_guard guard(lock);
  each_stat(block->index, [&](auto& stat, bool in_bytes) { stat.increase(in_bytes ? block->bytes : 1); });
  return {host.mutable_data(), block, release, device};
}

c10::Allocator* pinned_allocator() {
  static auto* allocator = new PinnedAllocator;
  return allocator;
}

bool is_pinned(const void* data) {
  std::lock_guard guard(lock);
  auto found = pinned->upper_bound(static_cast<const char*>(data));
  if (found == pinned->begin()) return false;
  --found;
  return data < found->first + found->second;
}

}  // namespace sim
