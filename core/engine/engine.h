#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/engine/encoded_picture.h"
#include "core/engine/stream_runner.h"
#include "core/engine/world.h"
#include "core/program/cost.h"

namespace worldgen {

// Where a step's frames go: the caller's own [frames a step, H, W, C]. What is left empty is not
// copied. A world's first step may fill only the start of them, and then needs no more room.
struct FrameBuffers {
  std::span<uint8_t> pixels = {};
  std::span<float> values = {};  // nominally in [−1, 1]; only an autoencoder clamps them
  Memory memory = Memory::kHost;
  std::span<float> latents = {};  // that an autoencoder decoded them from
};

struct StepRequest {
  World* world = nullptr;
  Action action = {};
  std::span<const float> noise =
      {};                // [draws, samples of a chunk, H, W, C]; empty for seeded noise
  bool piloted = false;  // the world's pilot chooses in place of `action`; otherwise its plan ends
  FrameBuffers frames = {};
  // In place of `action`, for a model with a KeyMap: one for each frame that the step makes.
  std::span<const Action> frame_actions = {};
};

struct StepResult {
  bool finite = true;                 // false if a sample or a frame has a NaN or an infinity
  std::optional<Choice> choice = {};  // of a piloted step
  int frames = 0;
  std::optional<Outcome> outcome = {};  // of a model with a reward head
};

// Steps any number of worlds of one model on one device. Use it from one thread at a time.
class Engine {
 public:
  // The back end must have been made from this model's network.
  Engine(std::shared_ptr<const Model> model, std::unique_ptr<Backend> backend);

  const Model& model() const { return *model_; }
  DeviceInfo device() const { return backend_->device(); }
  MemoryUse memory() const;
  // Of one step of one world with a full window.
  Cost step_cost(const Sampling& sampling) const;

  // Memory for FrameBuffers on the device, which may outlive the engine.
  std::shared_ptr<void> allocate(size_t bytes) { return backend_->allocate(bytes); }
  std::shared_ptr<void> pin(std::span<uint8_t> bytes) { return backend_->pin(bytes); }
  void copy(void* to, const void* from, size_t bytes) { backend_->copy(to, from, bytes); }

  void check(const Action& action) const;  // throws InputError if the model lacks it
  // Generates and commits one model step for each request; a world may appear once. Worlds with
  // like settings run as one batch. The frames are in place when it returns.
  std::vector<StepResult> step(std::span<const StepRequest> requests);
  // From now on each step comes at once after the last. That changes no result.
  void expect_no_pauses() { no_pauses_ = true; }
  // Appends given frames [actions.size(), frames a step, H, W, C] to a world's history. Those that
  // fit the window take one frame-causal pass. Any split into calls gives the same result, except
  // that a prefix ends with the first call. An encoder starts afresh after a generated step, and in
  // a world made from a saved state.
  void prompt(World& world, std::span<const float> frames, std::span<const Action> actions);
  // Its two halves. Without an autoencoder, samples are frames. If they are not whole chunks, the
  // first chunk is the short one.
  std::vector<float> encode(World& world, std::span<const float> frames);
  void prefill(World& world, std::span<const float> samples, std::span<const Action> actions);

  // Both throw InputError. A world follows the empty text until it is given another. One that has
  // a history is re-cached; see TextConditioning.
  std::vector<float> embed_text(std::span<const int32_t> tokens);
  void set_text(World& world, std::shared_ptr<const EmbeddedText> text);

  // For a model with a PictureConditioning, in place of a prompt. It resets the world.
  void set_picture(World& world, std::span<const float> pixels);

  // Times a step by operation, and commits nothing. The worlds must share their settings.
  std::vector<OperationTime> profile(std::span<const StepRequest> requests);
  // Where the first pass of the request's next step looks; see core/engine/attention_shares.h. It
  // commits nothing.
  std::vector<float> attention_shares(const StepRequest& request);

 private:
  friend class World;
  struct Group;

  void check(std::span<const StepRequest> requests) const;
  ScheduleId schedule_for(const World& world);
  PolicyRunner& runner_for(const std::shared_ptr<const Pilot>& pilot);
  void renew_plans(std::span<const StepRequest> requests);
  std::vector<Group> group(std::span<const StepRequest> requests);
  void run(Group& group, std::span<const StepRequest> requests, std::span<StepResult> results);
  void decode(World& world, const float* latent, const FrameBuffers& out, StepResult& result);
  void commit(Group& group, std::span<const StepRequest> requests, std::span<StepResult> results);
  StreamRunner& encoder();
  void load_context(World& world, const Schedule& schedule, std::span<const float> rows);
  void load_picture(World& world, const PictureState& state);
  const float* condition_of(const World& world, int index);
  void require_text(World& world);
  void load_text(World& world, std::shared_ptr<const EmbeddedText> text);

  std::shared_ptr<const Model> model_;
  std::unique_ptr<Backend> backend_;
  std::optional<StreamRunner> decoder_, encoder_;  // the encoder is loaded by the first prompt
  std::list<PolicyRunner> pilots_;
  std::map<std::pair<int, Commit>, ScheduleId> schedules_;
  std::optional<ScheduleId> first_schedule_, prompt_schedule_, context_schedule_, recache_schedule_;
  std::shared_ptr<const EmbeddedText> empty_text_;
  std::list<std::shared_ptr<EncodedPicture>> pictures_;  // the one used last comes first
  std::shared_ptr<void> latents_;  // on the device, between the transformer and the decoder
  size_t latent_room_ = 0;         // in floats
  bool no_pauses_ = false;
};

}  // namespace worldgen
