// The native half of worldgen.Engine and worldgen.World; worldgen/engine.py documents them.

#include <fmt/format.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "apps/api/candidates.h"
#include "apps/python/guarded_engine.h"
#include "core/base/error.h"
#include "io/actions/controls_text.h"
#include "io/output/output.h"

namespace worldgen::python {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;

struct Engine {
  std::shared_ptr<GuardedEngine> guarded;
  std::string device, description;

  Engine(const fs::path& config, const nb::dict& options)
      : guarded(std::make_shared<GuardedEngine>(config, read_options(options))),
        device(guarded->api()->runtime().device().id),
        description(guarded->api()->runtime().describe_choice()) {}

  const apps::HostModel& model() const { return guarded->model(); }
  const io::ActionSpace& space() const { return model().action_space(); }

  apps::ApiWorld& own(const GuardedWorld& world) const {
    if (world.engine() != guarded) throw InputError("that world belongs to another engine");
    return world.idle();
  }

  void allocate(NewFrames& frames, bool on_device) const {
    on_device ? frames.allocate_on(guarded->api()->runtime()) : frames.allocate_on_host();
  }

  // Freeing device memory must not meet the capture of a CUDA graph on another thread.
  nb::object hand_over(NewFrames&& frames, bool on_device) const {
    if (!on_device) return std::move(frames).hand_over();
    return std::move(frames).hand_over(
        [weak = std::weak_ptr(guarded)](std::shared_ptr<void> memory) {
          if (const auto engine = weak.lock()) engine->retire(std::move(memory));
        });
  }
};

nb::dict describe(const Engine& engine) {
  const apps::HostModel& model = engine.model();
  const io::ActionSpace& space = engine.space();
  const FrameShape shape = model.frame_shape();
  std::vector<std::string> keys;
  for (int code = 0; code < space.buttons; ++code) {
    if (!space.key_map || space.key_map->find(code) != nullptr)
      keys.push_back(io::button_name(code));
  }
  const std::optional<Action>& idle = model.config().actions.idle;
  nb::dict facts;
  facts["frame_shape"] = nb::make_tuple(shape.height, shape.width, shape.channels);
  facts["frames_per_step"] = model.frames_per_step();
  facts["fps"] = model.config().output.fps.value_or(io::VideoSettings().fps);
  facts["device"] = engine.device;
  facts["description"] = text_of(engine.description);
  facts["action_count"] = space.count;
  facts["action_names"] = space.names;
  facts["action_low"] = space.range.low;
  facts["action_high"] = space.range.high;
  facts["default_action"] = io::action_text(idle.value_or(model.default_actions().at(0)), space);
  facts["keys"] = keys;
  facts["takes_mouse"] = space.key_map ? space.key_map->has_mouse : space.buttons > 0;
  facts["takes_text"] = model.tokenizer() != nullptr;
  facts["needs_picture"] = model.needs_picture();
  facts["has_reward_head"] = model.model()->has_reward_head();
  return facts;
}

GuardedWorld new_world(const Engine& engine, const nb::dict& options,
                       const std::optional<fs::path>& state) {
  const apps::ApiWorldOptions read(read_options(options), true);
  const std::shared_ptr<apps::ApiEngine>& api = engine.guarded->api();
  std::optional<GuardedWorld> world;
  engine.guarded->run([&] {
    world.emplace(engine.guarded,
                  state ? apps::ApiWorld::restore(api, *state, read) : apps::ApiWorld(api, read));
  });
  return std::move(*world);
}

// The frames of one world that is not in a list have no axis for worlds.
nb::object step(const Engine& engine, nb::handle worlds, nb::handle actions, bool floats,
                bool on_device, bool last_frame) {
  const std::vector<apps::Move> moves = read_moves(actions, engine.space());
  std::vector<apps::Rollout*> rollouts;
  const bool is_batch = PyList_Check(worlds.ptr());
  for (const nb::handle world : is_batch ? nb::tuple(worlds) : nb::make_tuple(worlds))
    rollouts.push_back(&engine.own(nb::cast<const GuardedWorld&>(world)).rollout());
  std::optional<NewFrames> frames;
  engine.guarded->run([&] {
    apps::ApiEngine& api = *engine.guarded->api();
    std::vector<apps::RolloutStep> steps = api.steps_for(rollouts, moves);
    std::vector<size_t> counts(is_batch ? 1 : 0, steps.size());
    if (!last_frame) counts.push_back(apps::ApiEngine::common_frames(steps));
    engine.allocate(frames.emplace(counts, engine.model().frame_shape(), floats), on_device);
    last_frame ? api.step_for_last_frames(steps, frames->buffers())
               : api.step_into(steps, frames->buffers());
  });
  return engine.hand_over(std::move(*frames), on_device);
}

// A row of actions may be a script.
std::vector<apps::Move> read_candidate(nb::handle row, const io::ActionSpace& space, size_t most) {
  std::string script;
  if (!nb::try_cast(row, script, false)) return read_moves(row, space);
  const io::ActionSequence actions = io::parse_actions(script, space);
  if (actions.size() > most) {
    throw InputError(
        fmt::format("a candidate has {} actions; with this many candidates the limit is {}",
                    actions.size(), most));
  }
  std::vector<apps::Move> moves(actions.size());
  for (size_t i = 0; i < moves.size(); ++i) moves[i].action = actions.at(i);
  return moves;
}

// The frames or None, and each step's reward and probability of ending.
nb::tuple rollout(const Engine& engine, const GuardedWorld& world, const nb::list& rows,
                  std::vector<uint64_t> seeds, bool with_frames, bool floats, bool on_device) {
  constexpr size_t kMostScriptedSteps = size_t{1} << 22;
  std::vector<std::vector<apps::Move>> moves;
  for (const nb::handle row : nb::tuple(rows))
    moves.push_back(read_candidate(row, engine.space(), kMostScriptedSteps / rows.size()));
  const apps::Candidates candidates(engine.own(world), std::move(moves), std::move(seeds));
  NewFrames frames({candidates.count(), with_frames ? candidates.frames() : 0},
                   engine.model().frame_shape(), floats);
  std::vector<float> rewards, ends;
  engine.guarded->run([&] {
    engine.allocate(frames, on_device);
    for (const Outcome& outcome : candidates.run(frames.buffers(), signal_check())) {
      rewards.push_back(outcome.reward);
      ends.push_back(outcome.end_probability);
    }
  });
  return nb::make_tuple(engine.hand_over(std::move(frames), on_device), rewards, ends);
}

nb::list forks(const GuardedWorld& world, int64_t count, const std::vector<uint64_t>& seeds) {
  const apps::ApiWorld& parent = world.idle();
  std::vector<GuardedWorld> copies;
  world.engine()->run([&] {
    for (apps::ApiWorld& copy : parent.forks(count, seeds))
      copies.emplace_back(world.engine(), std::move(copy));
  });
  nb::list list;
  for (GuardedWorld& copy : copies) list.append(std::move(copy));
  return list;
}

// Bytes are a script or a file's name.
std::variant<std::string, io::ActionSequence> prompt_actions(nb::handle actions,
                                                             const io::ActionSpace& space) {
  if (nb::bytes script; nb::try_cast(actions, script, false))
    return std::string(script.c_str(), script.size());
  io::ActionSequence sequence;
  for (const apps::Move& move : read_moves(actions, space)) {
    if (move.piloted || !move.frame_actions.empty())
      throw InputError("expected one action for each step");
    sequence.append(move.action);
  }
  return sequence;
}

// So that an environment refuses them when it is made, and not hours into training.
void check_actions(const Engine& engine, nb::handle actions) {
  const auto read = prompt_actions(actions, engine.space());
  if (const auto* script = std::get_if<std::string>(&read); script != nullptr && !script->empty())
    io::load_actions(*script, engine.space(), {}, io::ignore_warning);
}

void prompt(const GuardedWorld& world, const std::variant<fs::path, HostArray>& frames,
            nb::handle actions, const nb::dict& options) {
  apps::ApiPrompt prompt{.frames = {}, .options = apps::read_prompt_options(read_options(options))};
  if (const auto* array = std::get_if<HostArray>(&frames)) {
    prompt.frames = frame_array(*array);
  } else {
    prompt.frames = std::get<fs::path>(frames);
  }
  prompt.actions = prompt_actions(actions, world.engine()->model().action_space());
  apps::ApiWorld& own = world.idle();
  world.engine()->run([&] { own.prompt(prompt, signal_check()); });
}

nb::object leftover_frames(const GuardedWorld& world) {
  const std::vector<uint8_t>& pixels = world.idle().rollout().pixels();
  const FrameShape shape = world.engine()->model().frame_shape();
  NewFrames frames({pixels.size() / shape.size()}, shape, false);
  frames.allocate_on_host();
  std::ranges::copy(pixels, frames.buffers().pixels.begin());
  return std::move(frames).hand_over();
}

}  // namespace

void define_engine(nb::module_& module) {
  nb::class_<GuardedWorld>(module, "World")
      .def("forks", forks)
      .def("prompt", prompt)
      .def("leftover_frames", leftover_frames)
      .def("reset", [](const GuardedWorld& world) { world.idle().rollout().reset(); })
      .def("seed", [](const GuardedWorld& world) { return world.idle().rollout().seed(); })
      .def("set_seed",
           [](const GuardedWorld& world, uint64_t seed) { world.idle().rollout().set_seed(seed); })
      .def("steps",
           [](const GuardedWorld& world) { return world.idle().rollout().steps_generated(); })
      .def("has_pilot",
           [](const GuardedWorld& world) { return world.idle().rollout().has_pilot(); })
      .def("choice",
           [](const GuardedWorld& world) {
             const std::optional<Choice>& choice = world.idle().rollout().choice();
             return choice ? std::optional(choice->action) : std::nullopt;
           })
      .def("outcome",
           [](const GuardedWorld& world) {
             const Outcome outcome = world.idle().rollout().outcome().value_or(Outcome());
             return std::pair(outcome.reward, outcome.end_probability);
           })
      .def("set_text",
           [](const GuardedWorld& world, const std::string& text) {
             apps::ApiWorld& own = world.idle();
             world.engine()->run([&] { own.set_text(text); });
           })
      .def("save", [](const GuardedWorld& world, const fs::path& state) {
        const apps::ApiWorld& own = world.idle();
        world.engine()->run([&] { own.save(state); });
      });

  nb::class_<Engine>(module, "Engine")
      .def(nb::init<const fs::path&, const nb::dict&>())
      .def("describe", describe)
      .def("check_actions", check_actions)
      .def("check_world_options",
           [](const Engine& engine, const nb::dict& options) {
             const apps::ApiWorldOptions read(read_options(options), true);
             engine.guarded->run([&] {
               apps::HostModel& model = engine.guarded->api()->model();
               apps::resolve_world(read, model);
               if (read.text) model.tokenize(*read.text);
             });
           })
      .def("world", new_world, "options"_a, "state"_a.none())
      .def("step", step)
      .def("rollout", rollout);
}

}  // namespace worldgen::python
