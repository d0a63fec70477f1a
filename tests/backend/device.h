#pragma once

// The device under test, and how its results are judged.

#include <memory>
#include <span>
#include <vector>

#include "core/engine/engine.h"

namespace worldgen::test {

struct Options {
  bool cuda = false;
  bool quick = false;          // fewer batch sizes and shorter rollouts, for use under a sanitizer
  bool fp8_attention = false;  // set only while a test case needs it
};
Options& options();

// Threads matter only on the CPU.
std::unique_ptr<Backend> make_backend(const Network& network, int threads = 0);
Engine make_engine(const std::shared_ptr<const Model>& model, int threads = 0);
Engine make_cpu_engine(const std::shared_ptr<const Model>& model);

// Bounds on Error::norm.
double operation_tolerance();
double frame_tolerance();

struct Error {
  double norm = 0;     // ‖actual − expected‖ / ‖expected‖
  double element = 0;  // the worst |actual − expected| / (|expected| + expected's root mean square)

  void include(Error other);
};

// Infinite if the sizes differ or a value is not finite.
Error error_between(std::span<const double> actual, std::span<const double> expected);
Error error_between(std::span<const float> actual, std::span<const float> expected);
// False too if a value is not finite, so that two broken results do not pass as equal.
bool same_bits(std::span<const float> first, std::span<const float> second);

// All that one step gives a world.
struct Step {
  std::vector<float> values, latents;
  std::vector<uint8_t> pixels;
  StepResult result;
};

// In request order. The requests' own buffers are replaced.
std::vector<Step> step_worlds(Engine& engine, std::vector<StepRequest> requests);
std::vector<float> next_frame(Engine& engine, World& world, int action,
                              std::span<const float> noise = {});

}  // namespace worldgen::test
