#pragma once

// What a model family gives the engine: its networks, and the schedules to run them by.

#include <cstddef>
#include <cstdint>

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>
#include "core/base/action_range.h"
#include "core/base/controls.h"
#include "core/base/key_map.h"
#include "core/program/backend.h"

namespace worldgen {

enum class Commit {
  kLastStep,  // cache the keys and values of the final denoising pass
  kClean,     // cache those of one more pass, over the finished frame
};

constexpr int kMaxSteps = 1000;

struct Sampling {
  int steps = 4;
  float guidance = 1;
  Commit commit = Commit::kLastStep;

  bool guided() const { return guidance != 1; }
  size_t sequences() const { return guided() ? 2 : 1; }  // of each frame
  bool operator==(const Sampling&) const = default;
};

// With one step, the only denoising pass sees pure noise.
inline Commit default_commit(int steps) { return steps == 1 ? Commit::kClean : Commit::kLastStep; }

// A model takes an id or, if it has kControlsInput, a reading of keyboard and mouse or a vector.
struct Action {
  int32_t id = 0;
  Controls controls = {};

  bool operator==(const Action&) const = default;
};

struct FrameShape {
  int height = 0, width = 0, channels = 0;

  size_t size() const {
    return static_cast<size_t>(height) * static_cast<size_t>(width) * static_cast<size_t>(channels);
  }
  bool operator==(const FrameShape&) const = default;
};

// The transformer's ports. The sample is what is denoised: a frame, or a latent.
constexpr int kSampleInput = 0;
// [mouse_x, mouse_y, buttons…, scroll]; with a KeyMap, a window of readings, oldest first; or with
// an ActionRange, the normalised vector.
constexpr int kControlsInput = 1;
constexpr int kNoiseInput = 2;      // fresh draws for the later denoising steps
constexpr int kContextInput = 3;    // what cross-attention reads: a text's rows, or a picture's
constexpr int kConditionInput = 4;  // see PictureConditioning
constexpr int kCallerOutput = 0, kEngineOutput = 1;  // the finished sample, for either
// [tokens, 2], whose means are the step's reward and the logit of its ending the episode.
constexpr int kOutcomeOutput = 2;

// What a model with a reward head says about a step.
struct Outcome {
  float reward = 0;
  float end_probability = 0;

  bool terminated() const { return end_probability > 0.5F; }
};

// The two programs that every transformer has, over the operations [first, end).
inline Program denoise_program(size_t first, size_t end, BufferId sample) {
  return {"denoise",
          first,
          end,
          {{kSampleInput, sample, true}},
          {{kCallerOutput, sample}, {kEngineOutput, sample}}};
}

// It can end once the last layer has written its KV cache.
inline Program cache_program(size_t first, size_t end, BufferId sample) {
  return {"cache", first, end, {{kSampleInput, sample}}};
}

// Turns a stream of input 0 into a stream of output 0, with history in its state.
struct StreamingNetwork {
  Network network;
  Schedule first, next;  // for the first item after a reset, and for the others
};

// Loads a network that keeps no history, runs it on host memory, and frees it.
inline void run_once(const StreamingNetwork& stage, Backend& device, const float* input,
                     float* output) {
  const std::unique_ptr<Backend> backend = device.load(stage.network);
  SequenceStep step = {.state = backend->create_state()};
  step.inputs[0] = {input};
  step.outputs[0].values = output;
  run_and_wait(*backend, [&] { backend->run({backend->add_schedule(stage.next), {&step, 1}}); });
}

// Between one latent and its frames of video, which are in [−1, 1]. The decoder's state tensors are
// named "decoder".
struct Autoencoder {
  StreamingNetwork encoder, decoder;
  bool starts_with_one_frame = false;  // a stream's first latent stands for only the last of them
  std::string why_no_encoder = {};     // a message, if its weights are missing

  const BufferShape& video() const {
    return decoder.network.buffer(decoder.network.programs.front().outputs.front().buffer);
  }
};

// How a model follows a text, which may change during a rollout.
struct TextConditioning {
  // Tokens to their embedding, [tokens, width]. It leaves nothing on the device.
  std::function<std::vector<float>(std::span<const int32_t> tokens, Backend& device)> encode;
  std::vector<int32_t> empty_text;  // its tokens
  Schedule context;                 // fills cross-attention's KV caches from kContextInput
  // After a change, this runs over the last window of samples together, and they replace the KV
  // cache. With `keeps_sinks`, sinks that are older than those stay.
  Schedule recache;
  bool keeps_sinks = false;
};

// How a model takes one picture, from which it generates even the first frame. The picture is
// never in the KV cache.
struct PictureConditioning {
  // To its features, which are kContextInput. It leaves nothing on the device.
  std::function<std::vector<float>(std::span<const float> picture, Backend& device)> encode;
  Schedule context;  // fills cross-attention's KV caches from those
  // The autoencoder takes the picture and then frames of zeros. From this latent on, all are equal.
  int settled_latent = 0;
  // A sample's kConditionInput, from the latent with its index.
  std::function<std::vector<float>(size_t index, std::span<const float> latent)> input;
};

class Model {
 public:
  virtual ~Model() = default;

  virtual const Network& network() const = 0;                         // the transformer
  virtual const Autoencoder* autoencoder() const { return nullptr; }  // null if samples are frames
  virtual const TextConditioning* text() const { return nullptr; }
  virtual const PictureConditioning* picture() const { return nullptr; }  // it then takes no prompt
  virtual const KeyMap* key_map() const { return nullptr; }
  virtual const ActionRange* action_range() const { return nullptr; }  // if actions are vectors
  virtual Schedule generation_schedule(int steps, Commit commit) const = 0;
  // In its place for the first step that a world generates.
  virtual std::optional<Schedule> first_schedule() const { return std::nullopt; }
  virtual Schedule prompt_schedule() const = 0;

  // A step denoises this many samples together, and they see one another. More than one needs
  // absolute RoPE, and rings without a stride that have room for them beside their sinks.
  virtual int chunk_size() const { return 1; }
  virtual int first_chunk_size() const { return chunk_size(); }  // of a world without history
  // This many frames at the start of a new world's first prompt see one another.
  virtual int prefix_frames() const { return 0; }
  // Throws InputError for settings that the model cannot sample with.
  virtual void check(const Sampling& /*sampling*/) const {}

  int action_count() const { return network().actions; }
  bool takes_controls() const {  // a keyboard and mouse
    return action_range() == nullptr && network().input(kControlsInput).has_value();
  }
  bool has_reward_head() const { return network().output(kOutcomeOutput).has_value(); }
  bool has_context() const { return network().input(kContextInput).has_value(); }
  int button_count() const {
    if (key_map() != nullptr) return kMaxButtons;
    return takes_controls()
               ? network().buffer(*network().input(kControlsInput)).channels - kControlAxes
               : 0;
  }
  int frames_per_sample() const { return video().frames; }
  int first_sample_frames() const {
    return autoencoder() && autoencoder()->starts_with_one_frame ? 1 : frames_per_sample();
  }
  int frames_per_step() const { return chunk_size() * frames_per_sample(); }
  // Those of a world without history, which may be fewer.
  int first_step_frames() const {
    return first_sample_frames() + (first_chunk_size() - 1) * frames_per_sample();
  }
  int frames_after_prompt() const { return picture() ? first_step_frames() : frames_per_step(); }
  int noise_draws() const {  // for each sample of a step
    const std::optional<BufferId> fresh = network().input(kNoiseInput);
    return 1 + (fresh ? network().buffer(*fresh).height / sample().height : 0);
  }
  size_t noise_size() const { return sample().size() * chunk_size() * noise_draws(); }  // of a step
  FrameShape frame_shape() const { return {video().height, video().width, video().channels}; }
  FrameShape sample_shape() const { return {sample().height, sample().width, sample().channels}; }

 private:
  const BufferShape& sample() const { return network().buffer(*network().input(kSampleInput)); }
  const BufferShape& video() const { return autoencoder() ? autoencoder()->video() : sample(); }
};

// A policy that decodes action tokens from the last frames. Its network has one token a sequence:
// first the frames' patches, as one clip that sees all of itself, and then a token at a time.
struct Pilot {
  static constexpr int kSettingsInput = 0;  // see PolicyInput
  static constexpr int kChoiceOutput = 0, kLogitsOutput = 1;
  static constexpr int kFramesTensor = 0, kPlanTensor = 1;

  PilotLayout layout;
  std::vector<int32_t> actions;  // the id that each token stands for
  Network network;
  Schedule schedule;
};

}  // namespace worldgen
