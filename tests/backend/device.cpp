#include "tests/backend/device.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/cpu/cpu_backend.h"
#include "gpu/loader.h"

namespace worldgen::test {

Options& options() {
  static Options chosen;
  return chosen;
}

std::unique_ptr<Backend> make_backend(const Program& program, int threads) {
  return options().cuda ? gpu::make_backend(program) : cpu::make_backend(program, threads);
}

Engine make_engine(const std::shared_ptr<const Model>& model, int threads) {
  return {model, make_backend(model->program(), threads)};
}

Engine make_cpu_engine(const std::shared_ptr<const Model>& model) {
  return {model, cpu::make_backend(model->program())};
}

// One rounding to bf16 costs 1.7e-3. An operation rounds its inputs, weights and outputs.
double operation_tolerance() { return options().cuda ? 1e-2 : 1e-5; }
double frame_tolerance() { return options().cuda ? 3e-2 : 1e-4; }

void Error::include(Error other) {
  norm = std::max(norm, other.norm);
  element = std::max(element, other.element);
}

Error error_between(std::span<const double> actual, std::span<const double> expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.size() != expected.size()) return {kInfinity, kInfinity};
  double differences = 0, squares = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    differences += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    squares += expected[i] * expected[i];
  }
  Error error = {.norm = std::sqrt(differences / squares)};
  if (!std::isfinite(error.norm)) return {kInfinity, kInfinity};
  const double typical = std::sqrt(squares / static_cast<double>(expected.size()));
  for (size_t i = 0; i < actual.size(); ++i) {
    error.include({0, std::abs(actual[i] - expected[i]) / (std::abs(expected[i]) + typical)});
  }
  return error;
}

Error error_between(std::span<const float> actual, std::span<const float> expected) {
  return error_between(std::vector<double>(actual.begin(), actual.end()),
                       std::vector<double>(expected.begin(), expected.end()));
}

bool same_bits(std::span<const float> first, std::span<const float> second) {
  return !first.empty() && first.size() == second.size() &&
         std::memcmp(first.data(), second.data(), first.size_bytes()) == 0 &&
         std::ranges::all_of(first, [](float value) { return std::isfinite(value); });
}

std::vector<float> next_frame(Engine& engine, World& world, int action,
                              std::span<const float> noise) {
  std::vector<float> values;
  const StepRequest request = {&world, {action}, noise};
  engine.step({&request, 1}, [&](size_t, const FrameView& frame) {
    values.assign(frame.values.begin(), frame.values.end());
  });
  return values;
}

}  // namespace worldgen::test
