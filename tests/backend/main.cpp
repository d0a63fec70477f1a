// backend_tests [--device=cpu|cuda] [--quick] [doctest's options], from the repository's root.
// Test cases are picked with -tc=PATTERN, and shapes or rollouts within them with -sc=PATTERN.

#define DOCTEST_CONFIG_IMPLEMENT
#include <doctest/doctest.h>

#include <cstdio>
#include <string_view>

#include "gpu/loader.h"
#include "tests/backend/device.h"

int main(int argc, char** argv) {
  constexpr int kUsage = 2, kSkipped = 77;
  worldgen::test::Options& options = worldgen::test::options();
  for (const std::string_view argument : std::span(argv, argc)) {
    if (argument == "--quick") {
      options.quick = true;
    } else if (argument == "--device=cuda") {
      options.cuda = true;
    } else if (argument.starts_with("--device") && argument != "--device=cpu") {
      std::puts("the device must be given as --device=cpu or --device=cuda");
      return kUsage;
    }
  }
  try {
    if (options.cuda) worldgen::gpu::device_count();
  } catch (const worldgen::gpu::Unavailable& reason) {
    std::printf("skipped: %s\n", reason.what());
    return kSkipped;
  }
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  doctest::Context context(argc, argv);
  context.addFilter("test-suite-exclude", options.cuda ? "cpu" : "cuda");
  return context.run();
}
