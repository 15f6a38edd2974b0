// What torch's C++ asks about a CUDA device before any operator runs: its hooks and its device guard.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <cstring>

namespace {

struct Guard : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device getDevice() const override { return {c10::kCUDA, 0}; }
  c10::Stream getStream(c10::Device) const noexcept override { return c10::Stream(c10::Stream::DEFAULT, getDevice()); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
  bool isStreamCapturing(const c10::Stream&) const { return false; }  // not every torch has it to override
  void synchronizeDevice(const c10::DeviceIndex) const override {}
};

struct Hooks : at::CUDAHooksInterface {
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  long versionCuDNN() const override { return 0; }
  long versionRuntimeCuDNN() const override { return 0; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return false; }
};

// torch makes its hooks object once, while it is imported. The object has no state, so it is given another vtable.
void* torch_hooks() { return const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks()); }
auto& torch_guard() { return c10::impl::device_guard_impl_registry[static_cast<size_t>(c10::kCUDA)]; }

void* saved_vtable;
const c10::impl::DeviceGuardImplInterface* saved_guard;

}  // namespace

extern "C" void plug_in() {
  static const auto* guard = new Guard();
  static const auto* hooks = new Hooks();
  saved_guard = torch_guard().exchange(guard);
  std::memcpy(&saved_vtable, torch_hooks(), sizeof(void*));
  std::memcpy(torch_hooks(), static_cast<const void*>(hooks), sizeof(void*));
}

extern "C" void unplug() {
  torch_guard().store(saved_guard);
  std::memcpy(torch_hooks(), &saved_vtable, sizeof(void*));
}
