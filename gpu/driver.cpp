#include "gpu/driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <filesystem>
#include <fstream>

namespace worldgen::gpu {
namespace {

// Of cuda.h, which a build for the CPU lacks.
constexpr int kStubLibrary = 34, kNoDevice = 100;
constexpr int kCapabilityMajor = 75, kCapabilityMinor = 76;

template <typename... Arguments>
int call(void* library, const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function == nullptr ? kStubLibrary : function(arguments...);
}

bool bus_has_nvidia_card() {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/bus/pci/devices", ignored)) {
    std::string vendor, kind;
    std::ifstream(entry.path() / "vendor") >> vendor;
    std::ifstream(entry.path() / "class") >> kind;
    if (vendor == "0x10de" && kind.starts_with("0x03")) return true;  // a display controller
  }
  return false;
}

Driver::Card describe_card(void* library, int index) {
  Driver::Card card;
  int device = 0;
  std::array<char, 256> name{};
  call(library, "cuDeviceGet", &device, index);
  call(library, "cuDeviceGetName", name.data(), static_cast<int>(name.size()) - 1, device);
  call(library, "cuDeviceGetAttribute", &card.major, kCapabilityMajor, device);
  call(library, "cuDeviceGetAttribute", &card.minor, kCapabilityMinor, device);
  call(library, "cuDeviceTotalMem_v2", &card.bytes, device);
  card.name = name.data();
  return card;
}

Driver ask_driver() {
  Driver found;
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  const int status = library == nullptr ? kStubLibrary : call(library, "cuInit", 0U);
  if (status == kStubLibrary) {
    if (bus_has_nvidia_card()) {
      found.fault =
          "no NVIDIA driver is installed; install it, or start the container with --gpus all";
    }
    return found;
  }
  call(library, "cuDriverGetVersion", &found.cuda_version);
  if (status == kNoDevice) return found;  // also when CUDA_VISIBLE_DEVICES hides them all
  if (status != 0) {
    const char* reason = nullptr;
    call(library, "cuGetErrorString", status, &reason);
    found.fault = fmt::format(
        "the NVIDIA driver does not start ({}); see what nvidia-smi says, and reboot if the driver "
        "was updated",
        reason != nullptr ? reason : fmt::format("error {}", status));
    return found;
  }
  int count = 0;
  call(library, "cuDeviceGetCount", &count);
  for (int index = 0; index < count; ++index) found.cards.push_back(describe_card(library, index));
  return found;
}

}  // namespace

const Driver& driver() {
  static const Driver found = ask_driver();
  return found;
}

}  // namespace worldgen::gpu
