#include "worldgen/worldgen.h"

#include <utility>

#include "apps/api/candidates.h"
#include "apps/runtime/build_info.h"
#include "core/base/error.h"

// Here Engine, World, Action and InputError are the public ones; the engine's are worldgen::NAME.
namespace worldgen::api {
namespace {

namespace fs = std::filesystem;

// Runs `body`, so that what it throws for bad input can be caught by a public name.
template <typename Body>
auto with_public_errors(const Body& body) {
  try {
    return body();
  } catch (const worldgen::InputError& error) {
    throw InputError(error.what());
  }
}

std::vector<apps::Move> read_moves(const std::vector<Action>& actions,
                                   const apps::ApiEngine& engine) {
  std::vector<apps::Move> moves(actions.size());
  for (size_t i = 0; i < moves.size(); ++i) {
    const int* id = std::get_if<int>(&actions[i]);
    moves[i].action = id != nullptr ? worldgen::Action{.id = *id}
                                    : io::parse_action(std::get<std::string>(actions[i]),
                                                       engine.model().action_space(), "action");
  }
  return moves;
}

}  // namespace

std::string version() { return apps::kVersion; }

struct Engine::Contents {
  Contents(const fs::path& config, const Options& options)
      : engine(config, options, [this](std::string_view line) { messages.emplace_back(line); }) {
    messages.push_back(engine.runtime().describe_choice());
  }

  const apps::HostModel& model() const { return engine.model(); }

  std::vector<std::string> messages;
  apps::ApiEngine engine;
};

Engine::Engine(const fs::path& config, const Options& options)
    : contents_(with_public_errors([&] { return std::make_shared<Contents>(config, options); })) {}

int Engine::height() const { return contents_->model().frame_shape().height; }

int Engine::width() const { return contents_->model().frame_shape().width; }

int Engine::channels() const { return contents_->model().frame_shape().channels; }

int Engine::frames_per_step() const { return contents_->model().frames_per_step(); }

int Engine::action_count() const { return contents_->model().action_space().count; }

int Engine::action_dim() const { return contents_->model().action_space().range.size(); }

std::vector<std::string> Engine::action_names() const {
  return contents_->model().action_space().names;
}

bool Engine::has_reward_head() const { return contents_->model().model()->has_reward_head(); }

std::string Engine::device() const { return contents_->engine.runtime().device().id; }

std::vector<std::string> Engine::messages() const { return contents_->messages; }

struct World::Contents {
  apps::ApiWorld world;
};

World::World(std::unique_ptr<Contents> contents) : contents_(std::move(contents)) {}

World::World(const Engine& engine, const Options& options)
    : contents_(with_public_errors([&] {
        return std::make_unique<Contents>(Contents{
            {{engine.contents_, &engine.contents_->engine}, apps::ApiWorldOptions(options)}});
      })) {}

World World::restore(const Engine& engine, const fs::path& state, const Options& options) {
  return with_public_errors([&] {
    return World(std::make_unique<Contents>(Contents{apps::ApiWorld::restore(
        {engine.contents_, &engine.contents_->engine}, state, apps::ApiWorldOptions(options))}));
  });
}

World::World(const World& other) : contents_(std::make_unique<Contents>(*other.contents_)) {}

World& World::operator=(const World& other) { return *this = World(other); }

World::World(World&& other) noexcept = default;

World& World::operator=(World&& other) noexcept = default;

World::~World() = default;

std::vector<World> World::fork(int count, std::optional<uint64_t> seed) const {
  return with_public_errors([&] {
    const auto seeds = seed ? apps::consecutive_seeds(*seed, count) : std::vector<uint64_t>();
    std::vector<World> worlds;
    for (apps::ApiWorld& world : contents_->world.forks(count, seeds)) {
      worlds.push_back(World(std::make_unique<Contents>(Contents{std::move(world)})));
    }
    return worlds;
  });
}

uint64_t World::seed() const { return contents_->world.rollout().seed(); }

void World::reseed(uint64_t seed) { contents_->world.rollout().set_seed(seed); }

void World::reset() { contents_->world.rollout().reset(); }

void World::set_text(const std::string& text) {
  with_public_errors([&] { contents_->world.set_text(text); });
}

void World::step(const Action& action) { step({this}, {action}); }

void World::step(const std::vector<World*>& worlds, const std::vector<Action>& actions) {
  if (worlds.empty() && actions.empty()) return;
  if (worlds.empty()) throw InputError("a step has actions, but no worlds");
  with_public_errors([&] {
    std::vector<apps::Rollout*> rollouts;
    for (World* world : worlds) {
      if (world == nullptr || !world->contents_ ||
          &world->contents_->world.engine() != &worlds.front()->contents_->world.engine()) {
        throw InputError("a step takes worlds of one engine, each at most once");
      }
      rollouts.push_back(&world->contents_->world.rollout());
    }
    apps::ApiEngine& engine = worlds.front()->contents_->world.engine();
    const std::vector<apps::Move> moves = read_moves(actions, engine);
    engine.step(engine.steps_for(rollouts, moves));
  });
}

Rollouts World::rollout(const std::vector<std::vector<Action>>& candidates,
                        std::optional<uint64_t> seed) const {
  return with_public_errors([&] {
    const apps::ApiWorld& world = contents_->world;
    std::vector<std::vector<apps::Move>> moves;
    moves.reserve(candidates.size());
    for (const auto& actions : candidates) moves.push_back(read_moves(actions, world.engine()));
    const apps::Candidates tried(
        world, std::move(moves),
        seed ? apps::consecutive_seeds(*seed, std::ssize(candidates)) : std::vector<uint64_t>());
    Rollouts result;
    result.frames = static_cast<int>(tried.frames());
    result.pixels.resize(tried.count() * tried.frames() *
                         world.engine().model().frame_shape().size());
    for (const Outcome& outcome : tried.run({.pixels = result.pixels})) {
      result.rewards.push_back(outcome.reward);
      result.terminated.push_back(outcome.terminated());
    }
    return result;
  });
}

const std::vector<uint8_t>& World::pixels() const { return contents_->world.rollout().pixels(); }

float World::reward() const {
  return contents_->world.rollout().outcome().value_or(Outcome()).reward;
}

bool World::terminated() const {
  return contents_->world.rollout().outcome().value_or(Outcome()).terminated();
}

void World::prompt(const fs::path& frames, const std::string& actions) {
  prompt(frames, actions, {});
}

void World::prompt(const fs::path& frames, const std::string& actions, const Options& options) {
  with_public_errors([&] {
    contents_->world.prompt({frames, actions, apps::read_prompt_options(options)});
  });
}

void World::prompt(const std::vector<uint8_t>& pixels, const std::string& actions) {
  with_public_errors([&] { contents_->world.prompt({std::span(pixels), actions}); });
}

void World::save(const fs::path& state) const {
  with_public_errors([&] { contents_->world.save(state); });
}

}  // namespace worldgen::api
