#pragma once

#include <functional>
#include <optional>
#include <variant>

#include "apps/api/api_engine.h"
#include "io/media/frame_array.h"

namespace worldgen::apps {

struct ApiWorldOptions : WorldOptions {
  // Reads the seed, the text and the sampling and, if asked to, the pilot's options.
  explicit ApiWorldOptions(const NamedOptions& options, bool with_pilot = false);

  std::optional<std::string> text;
};

io::PromptOptions read_prompt_options(const NamedOptions& options);

// Is called now and then during long work, and may throw to end it.
using Interruption = std::function<void()>;

struct ApiPrompt {
  // A file or folder, an array of any size, or whole frames of the model's size.
  std::variant<std::filesystem::path, io::FrameArray, std::span<const uint8_t>> frames;
  std::variant<std::string, io::ActionSequence> actions = {};  // a script or a file's name, or read
  io::PromptOptions options = {};
};

// A rollout that keeps its engine alive. A copy is an independent world with the same past.
class ApiWorld {
 public:
  ApiWorld(std::shared_ptr<ApiEngine> engine, const ApiWorldOptions& options);
  static ApiWorld restore(std::shared_ptr<ApiEngine> engine, const std::filesystem::path& state,
                          const ApiWorldOptions& options);
  ApiWorld(const ApiWorld& other);
  ApiWorld(ApiWorld&&) noexcept = default;
  ApiWorld& operator=(const ApiWorld&) = delete;
  ApiWorld& operator=(ApiWorld&&) = delete;
  ~ApiWorld() = default;

  ApiEngine& engine() const { return *engine_; }
  Rollout& rollout() { return rollout_; }
  const Rollout& rollout() const { return rollout_; }

  // With seeds, one for each, they draw their own noise in place of this world's.
  std::vector<ApiWorld> forks(int64_t count, std::span<const uint64_t> seeds = {}) const;
  void set_text(const std::string& text);
  // It works on a copy of the world, as a file may turn out to be bad at its last frame.
  void prompt(const ApiPrompt& prompt, const Interruption& interruption = {});
  // The model's files and the world's prompts are refused.
  void save(const std::filesystem::path& state) const;

 private:
  ApiWorld(std::shared_ptr<ApiEngine> engine, Rollout rollout);

  std::shared_ptr<ApiEngine> engine_;  // first, as the rollout must not outlive it
  Rollout rollout_;
  std::map<std::filesystem::path, std::string> inputs_;  // of its prompts, with what to call each
};

// first, first + 1 and so on, for as many forks as a world may be asked for.
std::vector<uint64_t> consecutive_seeds(uint64_t first, int64_t count);

}  // namespace worldgen::apps
