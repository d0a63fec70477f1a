#include "gpu/loader.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>
#include <optional>

#include "core/base/binary_folder.h"
#include "gpu/driver.h"
#include "gpu/module.h"
#include "gpu/runtime/kernel_switch.h"

namespace worldgen::gpu {
namespace {

constexpr const char* kModule = "libworldgen-cuda.so";
constexpr const char* kHopperModule = "libworldgen-cuda-hopper.so";

// Beside this code in a build folder. Installed, it is in a folder of its own.
std::optional<std::filesystem::path> find_module(const char* name) {
  for (const char* place : {".", WORLDGEN_MODULE_FROM_PROGRAM, WORLDGEN_MODULE_FROM_LIBRARY}) {
    std::filesystem::path path = binary_folder() / place / name;
    std::error_code error;
    if (path.is_absolute() && std::filesystem::exists(path, error)) return path;
  }
  return std::nullopt;
}

std::filesystem::path module_for(int device) {
  const std::vector<Driver::Card>& cards = driver().cards;
  const bool is_hopper = device >= 0 && device < std::ssize(cards) && cards[device].major == 9;
  if (kernel_switch() == KernelSwitch::kBest && is_hopper) {
    if (const auto path = find_module(kHopperModule)) return *path;
  }
  if (const auto path = find_module(kModule)) return *path;
  throw Unavailable(fmt::format(
      "this build has no CUDA module ({}){}", kModule,
      driver().has_gpu() ? "; install the CUDA Toolkit, 12 or later, and build again" : ""));
}

// A module is never unloaded: back ends and exceptions point into it.
template <typename Function>
Function* entry_point(const char* name, int device = 0) {
  void* module = dlopen(module_for(device).c_str(), RTLD_NOW);
  if (module == nullptr) throw Unavailable(fmt::format("cannot load {}", dlerror()));
  void* address = dlsym(module, name);
  if (address == nullptr) throw Unavailable(fmt::format("the CUDA module lacks {}", name));
  return reinterpret_cast<Function*>(address);
}

// Before a module is opened, which takes time.
void require_driver() {
  module_for(0);
  if (!driver().fault.empty()) throw Unavailable(driver().fault);
  if (driver().cuda_version == 0) throw Unavailable("no NVIDIA driver is installed");
}

}  // namespace

std::unique_ptr<Backend> make_backend(const Network& network, int device, Precision precision) {
  check_precision(network, precision);
  require_driver();
  auto* make =
      entry_point<decltype(worldgen_cuda_make_backend)>("worldgen_cuda_make_backend", device);
  return std::unique_ptr<Backend>(make(network, device, precision));
}

int device_count() {
  require_driver();
  return entry_point<decltype(worldgen_cuda_device_count)>("worldgen_cuda_device_count")();
}

std::string describe_module() {
  std::string cudnn;
  entry_point<decltype(worldgen_cuda_describe_cudnn)>("worldgen_cuda_describe_cudnn")(cudnn);
  const int version = entry_point<decltype(worldgen_cuda_version)>("worldgen_cuda_version")();
  return fmt::format("built with CUDA {}; {}", cuda_version_text(version), cudnn);
}

}  // namespace worldgen::gpu
