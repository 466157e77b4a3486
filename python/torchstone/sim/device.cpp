// What PyTorch asks of a PrivateUse1 device, besides memory and operators: a guard and hooks.
#include "device.h"

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <chrono>
#include <cstring>
#include <set>

namespace sim {
namespace {

using Clock = std::chrono::steady_clock;

thread_local c10::DeviceIndex current = 0;
std::set<std::string> neglected;

struct Event {
  Mark mark;
  std::shared_ptr<Clock::time_point> time = std::make_shared<Clock::time_point>();
};

Event& event_of(void* event) { return *static_cast<Event*>(event); }

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kType; }
  c10::DeviceIndex deviceCount() const noexcept override { return kCount; }
  c10::Device getDevice() const override { return {kType, current}; }
  void setDevice(c10::Device device) const override { current = resolve(device).index(); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index() && does("restore-device")) current = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    auto before = getDevice();
    setDevice(device);
    return before;
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    does("synchronize-all-streams") ? drain(c10::Device(kType, index)) : drain(current_stream({kType, index}));
  }

  c10::Stream getStream(c10::Device device) const override { return current_stream(device); }
  c10::Stream getDefaultStream(c10::Device device) const override { return c10::Stream(c10::Stream::DEFAULT, resolve(device)); }
  c10::Stream getNewStream(c10::Device device, int) const override { return new_stream(device); }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override { return new_stream(device); }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    auto before = current_stream(stream.device());
    set_stream(stream);
    return before;
  }
  bool queryStream(const c10::Stream& stream) const override { return !does("query-stream") || poll(mark(stream)); }
  void synchronizeStream(const c10::Stream& stream) const override {
    if (does("synchronize-stream")) drain(stream);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex, c10::EventFlag) const override {
    if (*event && !does("record-again")) return;
    Event recorded{mark(stream)};
    submit(stream, [time = recorded.time] { *time = Clock::now(); });
    recorded.mark = mark(stream);
    destroyEvent(*event, 0);
    *event = new Event(recorded);
  }
  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override { delete static_cast<Event*>(event); }
  void block(void* event, const c10::Stream& stream) const override {
    if (event && does("wait-for-event")) submit(stream, [mark = event_of(event).mark] { reach(mark); });
  }
  bool queryEvent(void* event) const override { return !event || !does("query-event") || poll(event_of(event).mark); }
  void synchronizeEvent(void* event) const override {
    if (event && does("synchronize-event")) reach(event_of(event).mark);
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    for (void* event : {start, end}) reach(event_of(event).mark);
    return std::chrono::duration<double, std::milli>(*event_of(end).time - *event_of(start).time).count();
  }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return kCount; }
  c10::DeviceIndex getCurrentDevice() const override { return current; }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override { return new_generator({kType, index}); }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator({kType, index});
  }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    c10::DeviceGuard guard(storage.device());
    drain(storage.device());
    auto memory = storage.allocator()->allocate(bytes);
    const size_t kept = std::min(bytes, storage.nbytes());
    if (kept && does("resize-keeps-bytes")) std::memcpy(memory.mutable_get(), storage.data(), kept);
    storage.set_data_ptr_noswap(std::move(memory));
    storage.set_nbytes(bytes);
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard);

[[maybe_unused]] const bool registered = (at::RegisterPrivateUse1HooksInterface(new Hooks), true);

// For the Python module, which then needs no bindings of its own.
TORCH_LIBRARY(sim, library) {
  library.def("default_generator(int index) -> Generator?",
              [](int64_t index) { return default_generator({kType, static_cast<c10::DeviceIndex>(index)}); });
  library.def("neglect(str duty) -> ()", [](std::string duty) { neglected.insert(duty); });
  library.def("device_count() -> int", [] { return int64_t{kCount}; });
  library.def("current_device() -> int", [] { return int64_t{current}; });
}

}  // namespace

c10::Device resolve(c10::Device device) {
  TORCH_CHECK(device.index() < kCount, "there is no device ", device);
  return {kType, device.has_index() ? device.index() : current};
}

bool does(const char* duty) { return neglected.empty() || !neglected.contains(duty); }

}  // namespace sim
