#include "apps/check/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gnu/libc-version.h>
#include <sys/utsname.h>

#include <fstream>
#include <iomanip>

#include "apps/runtime/build_info.h"
#include "apps/terminal/console.h"
#include "core/cpu/runtime/host.h"
#include "gpu/driver.h"
#include "gpu/loader.h"
#include "io/media/libav_version.h"

namespace worldgen::apps {
namespace {

#ifdef __clang__
constexpr const char* kCompiler = __VERSION__;
#else
constexpr const char* kCompiler = "GCC " __VERSION__;
#endif

double gigabytes(size_t bytes) { return static_cast<double>(bytes) / 1e9; }

std::string operating_system() {
  std::string name = "Linux";
  std::ifstream release("/etc/os-release");
  for (std::string key; std::getline(release, key, '=');) {
    if (key.ends_with("PRETTY_NAME")) release >> std::quoted(name);
  }
  utsname kernel{};
  uname(&kernel);
  return fmt::format("{}, kernel {} on {}, glibc {}", name, kernel.release, kernel.machine,
                     gnu_get_libc_version());
}

std::string cards(const gpu::Driver& driver) {
  std::vector<std::string> texts;
  texts.reserve(driver.cards.size());
  for (const gpu::Driver::Card& card : driver.cards) {
    texts.push_back(fmt::format("{} (compute capability {}.{}, {:.1f} GB)", card.name, card.major,
                                card.minor, gigabytes(card.bytes)));
  }
  if (!texts.empty()) return fmt::to_string(fmt::join(texts, "; "));
  return driver.has_gpu() ? "present, but out of reach" : "none";
}

// "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.86.15  Thu Jan 23 ..."
std::string driver_version(const gpu::Driver& driver) {
  if (driver.cuda_version == 0) return "none";
  std::string cuda = "for CUDA up to " + gpu::cuda_version_text(driver.cuda_version);
  std::ifstream kernel_module("/proc/driver/nvidia/version");
  for (std::string word; kernel_module >> word;) {
    if (word.find_first_not_of("0123456789.") == std::string::npos)
      return fmt::format("{}, {}", word, cuda);
  }
  return cuda;
}

std::string module_versions() {
  try {
    return gpu::describe_module();
  } catch (const gpu::Unavailable& error) {
    return error.what();
  }
}

}  // namespace

std::vector<std::pair<std::string, std::string>> describe_system() {
  return {{"worldgen", fmt::format("{} ({}), built by {}", kVersion, kCommit, kCompiler)},
          {"system", operating_system()},
          {"processor", fmt::format("{}, {}, {:.1f} GB of memory free", cpu::processor_name(),
                                    counted(static_cast<int64_t>(cpu::usable_cores()), "core"),
                                    gigabytes(cpu::available_memory()))},
          {"ffmpeg", io::ffmpeg_version()},
          {"gpu", cards(gpu::driver())},
          {"driver", driver_version(gpu::driver())},
          {"cuda", module_versions()}};
}

}  // namespace worldgen::apps
