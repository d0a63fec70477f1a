#include "apps/runtime/runtime.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <utility>

#include "core/base/error.h"
#include "core/cpu/cpu_backend.h"
#include "core/engine/attention_shares.h"
#include "gpu/driver.h"
#include "gpu/loader.h"

namespace worldgen::apps {
namespace {

int card_number(const std::string& device, int local_rank) {
  const size_t colon = device.find(':');
  if (colon != std::string::npos) return std::stoi(device.substr(colon + 1));
  return local_rank == 0 ? 0 : local_rank % gpu::device_count();
}

Engine open_engine(const std::shared_ptr<const Model>& model, const DeviceOptions& options,
                   int local_rank, const Warn& warn, std::string& why_not_gpu) {
  const std::string device = options.device.value_or("auto");
  const std::optional<std::string>& dtype = options.dtype;
  if (dtype && (dtype == "fp32" ? device.starts_with("cuda") : device == "cpu")) {
    throw InputError(fmt::format("--dtype {}: {} lacks it; the CPU has fp32, and a GPU bf16 or fp8",
                                 *dtype, device));
  }
  if (options.attention && (device == "cpu" || dtype == "fp32")) {
    throw InputError(
        fmt::format("--attention {} needs a GPU; the CPU has only fp32", *options.attention));
  }
  if (device == "auto" && dtype == "fp32") {
    why_not_gpu = "; only the CPU has fp32";
  } else if (device != "cpu") {
    try {
      const gpu::Precision precision = {dtype == "fp8", options.attention == "fp8"};
      return {model,
              gpu::make_backend(model->network(), card_number(device, local_rank), precision)};
    } catch (const gpu::Unavailable& error) {
      if (device != "auto") throw InputError(fmt::format("--device {}: {}", device, error.what()));
      if (dtype) throw InputError(fmt::format("--dtype {} needs a GPU: {}", *dtype, error.what()));
      if (options.attention) {
        throw InputError(
            fmt::format("--attention {} needs a GPU: {}", *options.attention, error.what()));
      }
      if (gpu::driver().has_gpu()) {
        warn(fmt::format("this machine has a GPU, but the much slower CPU is used: {}",
                         error.what()));
      } else {
        why_not_gpu = fmt::format("; no usable GPU: {}", error.what());
      }
    }
  }
  return {model, cpu::make_backend(model->network(), options.threads.value_or(0))};
}

size_t sequences(bool guided) { return guided ? 2 : 1; }

}  // namespace

Runtime::Runtime(const HostModel& model, const DeviceOptions& options, int local_rank)
    : model_(model),
      engine_(open_engine(model.model(), options, local_rank, model.warn_once(), why_not_gpu_)) {}

std::string Runtime::describe_device() const {
  const DeviceInfo info = device();
  return fmt::format("{} ({}, {})", info.id, info.name, info.formats());
}

std::string Runtime::describe_choice() const { return "using " + describe_device() + why_not_gpu_; }

size_t Runtime::fork_bytes(bool guided) const { return sequences(guided) * memory().per_state; }

size_t Runtime::spare_bytes() const { return memory().available / 5; }

size_t Runtime::worlds_that_fit(bool guided) const {
  const MemoryUse use = memory();
  const size_t per_world = sequences(guided) * (use.per_state + use.per_sequence_scratch);
  return use.available / 5 * 4 / std::max<size_t>(per_world, 1);
}

StepCost Runtime::step_cost(const Sampling& sampling, int worlds) const {
  const Cost cost = engine_.step_cost(sampling);
  const double element_bytes = is_cpu() ? 4 : device().attention == "fp8" ? 1 : 2;
  return {cost.flops * worlds, cost.weight_elements * device().weight_bytes +
                                   cost.cache_elements * worlds * element_bytes};
}

std::span<const StepRequest> Runtime::requests_for(std::span<const RolloutStep> steps) {
  const size_t size = model_.step_size();
  incoming_.resize(std::max(incoming_.size(), steps.size()));
  requests_.clear();
  for (const RolloutStep& step : steps) {
    Rollout::Frames& frames = incoming_[requests_.size()];
    frames.values.resize(step.into || !step.with_values ? 0 : size);
    frames.taken = 0;
    const FrameBuffers own = {.pixels = frames.pixels.prepare(step.into ? 0 : size, engine_),
                              .values = frames.values};
    requests_.push_back({.world = &step.rollout->world_,
                         .action = step.action,
                         .noise = step.noise,
                         .piloted = step.piloted,
                         .frames = step.into.value_or(own),
                         .frame_actions = step.frame_actions});
  }
  return requests_;
}

// The text encoder takes seconds, and many worlds tend to share a text.
std::shared_ptr<const EmbeddedText> Runtime::embed(const std::string& text, const Warn& warn) {
  constexpr size_t kTextsKept = 16;
  const std::vector<int32_t> tokens = model_.tokenize(text, warn);
  const auto known = std::ranges::find(texts_, text, &EmbeddedText::words);
  if (known != texts_.end()) {
    texts_.splice(texts_.begin(), texts_, known);
  } else {
    texts_.push_front(
        std::make_shared<EmbeddedText>(EmbeddedText{text, engine_.embed_text(tokens)}));
    if (texts_.size() > kTextsKept) texts_.pop_back();
  }
  return texts_.front();
}

void Runtime::step(std::span<const RolloutStep> steps) {
  const std::vector<StepResult> results = engine_.step(requests_for(steps));
  for (size_t i = 0; i < steps.size(); ++i) {
    Rollout::Frames& frames = steps[i].rollout->frames_;
    std::swap(frames, incoming_[i]);
    const size_t size = results[i].frames * model_.frame_shape().size();
    frames.pixels.shorten(size);
    frames.values.resize(std::min(frames.values.size(), size));
    steps[i].rollout->last_step_ = results[i];
  }
}

void Runtime::step_checked(std::span<const RolloutStep> steps) {
  step(steps);
  std::vector<size_t> spoiled;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!steps[i].rollout->is_finite()) spoiled.push_back(i);
  }
  if (spoiled.empty()) return;
  throw std::runtime_error(
      fmt::format("a frame has NaN or infinite values (world {} of this step); check the weights "
                  "and the guidance",
                  fmt::join(spoiled, ", ")));
}

std::vector<OperationTime> Runtime::profile(std::span<const RolloutStep> steps) {
  return engine_.profile(requests_for(steps));
}

std::vector<float> Runtime::attention_shares(const RolloutStep& step) {
  return engine_.attention_shares(requests_for({&step, 1}).front());
}

Shape Runtime::attention_shape() const {
  return worldgen::attention_shape(model_.model()->network());
}

}  // namespace worldgen::apps
