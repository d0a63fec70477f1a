#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <list>
#include <memory>
#include "apps/runtime/rollout.h"
#include "core/engine/engine.h"

// The layer between the engine and all that use it: the commands and the library. It prints nothing
// and handles no signal.
namespace worldgen::apps {

struct RolloutStep {
  Rollout* rollout = nullptr;
  Action action = {};
  bool piloted = false;                        // its pilot chooses in place of `action`
  std::span<const float> noise = {};           // see StepRequest; empty for seeded noise
  bool with_values = false;                    // the rollout keeps floats as well as bytes
  std::optional<FrameBuffers> into = {};       // the frames go here, and the rollout keeps none
  std::span<const Action> frame_actions = {};  // see StepRequest
};

struct StepCost {
  double flops = 0, bytes = 0;
};

// A model on a device. Use it and its rollouts from one thread at a time.
class Runtime {
 public:
  // The model must outlive it. Without a card's number, `local_rank` picks among the cards. Throws
  // InputError if the device or type asked for is not there.
  Runtime(const HostModel& model, const DeviceOptions& options, int local_rank = 0);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;

  const HostModel& model() const { return model_; }
  DeviceInfo device() const { return engine_.device(); }
  bool is_cpu() const { return device().id == "cpu"; }
  std::string describe_device() const;  // "cpu (NAME, fp32)"
  std::string describe_choice() const;  // "using cpu (NAME, fp32)", and why not a GPU

  MemoryUse memory() const { return engine_.memory(); }
  size_t fork_bytes(bool guided) const;       // what a copy of a world takes on the device
  size_t worlds_that_fit(bool guided) const;  // how many more can step in 4/5 of the free memory
  size_t spare_bytes() const;                 // the other fifth
  StepCost step_cost(const Sampling& sampling, int worlds) const;  // with full windows

  // Device memory for RolloutStep::into, which may outlive the runtime.
  std::shared_ptr<void> allocate(size_t bytes) { return engine_.allocate(bytes); }
  void copy(void* to, const void* from, size_t bytes) { engine_.copy(to, from, bytes); }

  void expect_no_pauses() { engine_.expect_no_pauses(); }  // between steps
  void check(const Action& action) const { engine_.check(action); }
  // One model step of each rollout, as a batch. After an InputError, none has changed.
  void step(std::span<const RolloutStep> steps);
  // The same, but throws std::runtime_error afterwards if a frame is not finite.
  void step_checked(std::span<const RolloutStep> steps);

  // These two try a step, and commit nothing.
  std::vector<OperationTime> profile(std::span<const RolloutStep> steps);
  std::vector<float> attention_shares(const RolloutStep& step);
  Shape attention_shape() const;  // of the shares

 private:
  friend class Rollout;

  std::span<const StepRequest> requests_for(std::span<const RolloutStep> steps);
  std::shared_ptr<const EmbeddedText> embed(const std::string& text, const Warn& warn);

  const HostModel& model_;
  std::string why_not_gpu_;  // before the engine, whose making sets it
  Engine engine_;
  std::list<std::shared_ptr<const EmbeddedText>> texts_;  // the last few, newest first
  std::vector<StepRequest> requests_;
  std::vector<Rollout::Frames> incoming_;  // swapped with the rollouts' once a step has succeeded
};

}  // namespace worldgen::apps
