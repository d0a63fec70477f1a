#pragma once

// worldgen as a library, for C++17 and later. See docs/library.md.
//
//   worldgen::api::Engine engine("pong");
//   worldgen::api::World world(engine);
//   world.step("up");
//   show(world.pixels(), engine.width(), engine.height());

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

// Later releases only add to this header. Programs built with it keep working without a rebuild.
namespace worldgen::api {

std::string version();  // of the library in use, such as "0.1.0"

// An argument or a file is wrong. Any other std::exception is a failure while running.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The program's options without their dashes, such as {{"device", "cpu"}, {"threads", "4"}}.
using Options = std::map<std::string, std::string>;

// An id, a name such as "up", a keyboard and mouse reading such as "W+mouse(12,0)", or a vector
// such as "(0.5,-1)".
using Action = std::variant<int, std::string>;

// What World::rollout() gives.
struct Rollouts {
  int frames = 0;                    // of each candidate
  std::vector<std::uint8_t> pixels;  // [candidates, frames, height, width, channels]
  // Both [candidates, horizon], or empty if the model has no reward head.
  std::vector<float> rewards;
  std::vector<bool> terminated;
};

// A model on a device. Copies share it. Use it and its worlds from one thread at a time.
class Engine {
 public:
  // `config` is a file, or a bundled config's name. The options are those that `worldgen --help`
  // lists under Model and Device, such as "weights" and "device".
  explicit Engine(const std::filesystem::path& config, const Options& options = {});
  Engine(const Engine&) = default;  // no move, so no engine is ever empty
  Engine& operator=(const Engine&) = default;

  int height() const;
  int width() const;
  int channels() const;
  int frames_per_step() const;  // in Wan and Matrix-Game, a world's first step has fewer

  int action_count() const;                       // ids start at 0
  std::vector<std::string> action_names() const;  // by id, as far as the config names them
  int action_dim() const;  // the numbers in an action that is a vector; otherwise 0
  bool has_reward_head() const;

  std::string device() const;  // "cpu" or "cuda:N"
  // What the program would print on loading: warnings, then the device and why it is not a GPU.
  // Warnings about prompts follow as they arise.
  std::vector<std::string> messages() const;

 private:
  friend class World;
  struct Contents;
  std::shared_ptr<Contents> contents_;
};

// One rollout, which keeps its engine alive. A copy is an independent world with the same past.
class World {
 public:
  // The options are "seed", "text" and those that `worldgen --help` lists under Sampling.
  explicit World(const Engine& engine, const Options& options = {});
  // Reads what save() or the program's --save-state wrote. Options beat the saved settings.
  static World restore(const Engine& engine, const std::filesystem::path& state,
                       const Options& options = {});

  World(const World& other);
  World& operator=(const World& other);
  // A world that was moved from can only be assigned to or destroyed.
  World(World&& other) noexcept;
  World& operator=(World&& other) noexcept;
  ~World();

  // Copies made on the device. They draw this world's noise, or fork i draws that of `seed` + i.
  std::vector<World> fork(int count, std::optional<std::uint64_t> seed = {}) const;
  std::uint64_t seed() const;
  void reseed(std::uint64_t seed);  // for the noise of later steps
  void reset();                     // forgets its past, but keeps its text or its picture

  // For a model that follows a text, from the next step on. Such a model's only action is 0.
  void set_text(const std::string& text);

  void step(const Action& action);
  // Steps worlds of one engine as a batch. Each gets the frames that it would get alone.
  static void step(const std::vector<World*>& worlds, const std::vector<Action>& actions);

  // Tries [candidates][horizon] actions, each row on a fork. This world stays as it is.
  Rollouts rollout(const std::vector<std::vector<Action>>& candidates,
                   std::optional<std::uint64_t> seed = {}) const;

  // The last step's frames, [frames, height, width, channels], until the next step. Empty at first.
  const std::vector<std::uint8_t>& pixels() const;
  // The last step's, by the model's reward head. Without one they are 0 and false.
  float reward() const;
  bool terminated() const;

  // Both append frames to the world's past. `actions` is a script such as "up*3,stay", or a file.
  // A Matrix-Game world needs one, and starts afresh from its last frame.
  // An image, a video, a folder of images or .npy, resized to fit:
  void prompt(const std::filesystem::path& frames, const std::string& actions = {});
  // The same with the options "prompt-range", "prompt-fps" and "fit":
  void prompt(const std::filesystem::path& frames, const std::string& actions,
              const Options& options);
  // [frames, height, width, channels]:
  void prompt(const std::vector<std::uint8_t>& pixels, const std::string& actions = {});

  // An earlier file is replaced only once the new one is complete. The model's files and the
  // world's prompts are refused.
  void save(const std::filesystem::path& state) const;

 private:
  struct Contents;
  explicit World(std::unique_ptr<Contents> contents);
  std::unique_ptr<Contents> contents_;
};

}  // namespace worldgen::api
