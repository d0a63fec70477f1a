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

std::unique_ptr<Backend> make_backend(const Network& network, int threads) {
  return options().cuda ? gpu::make_backend(network, 0, {false, options().fp8_attention})
                        : cpu::make_backend(network, threads);
}

Engine make_engine(const std::shared_ptr<const Model>& model, int threads) {
  return {model, make_backend(model->network(), threads)};
}

Engine make_cpu_engine(const std::shared_ptr<const Model>& model) {
  return {model, cpu::make_backend(model->network())};
}

// One rounding to bf16 costs 1.7e-3. An operation rounds its inputs, weights and outputs.
// One to e4m3 costs 2.7e-2, and attention rounds its queries and its weights.
double operation_tolerance() {
  return options().fp8_attention ? 6e-2 : options().cuda ? 1e-2 : 1e-5;
}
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
  if (differences == 0 && !actual.empty()) return {};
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

std::vector<Step> step_worlds(Engine& engine, std::vector<StepRequest> requests) {
  const Model& model = engine.model();
  std::vector<Step> steps(requests.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    Step& step = steps[i];
    step.values.resize(model.frames_per_step() * model.frame_shape().size(), NAN);
    step.pixels.resize(step.values.size());
    if (model.autoencoder() != nullptr)
      step.latents.resize(model.chunk_size() * model.sample_shape().size(), NAN);
    requests[i].frames = {step.pixels, step.values, Memory::kHost, step.latents};
  }
  const std::vector<StepResult> results = engine.step(requests);
  for (size_t i = 0; i < steps.size(); ++i) {
    Step& step = steps[i];
    step.result = results.at(i);
    step.values.resize(step.result.frames * model.frame_shape().size());
    step.pixels.resize(step.values.size());
    const int samples = (step.result.frames - 1) / model.frames_per_sample() + 1;
    step.latents.resize(std::min(step.latents.size(), samples * model.sample_shape().size()));
  }
  return steps;
}

std::vector<float> next_frame(Engine& engine, World& world, int action,
                              std::span<const float> noise) {
  return step_worlds(engine, {{&world, {action}, noise}}).front().values;
}

}  // namespace worldgen::test
