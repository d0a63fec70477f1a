#include "apps/api/api_world.h"

#include <fmt/format.h>

#include <array>
#include <numeric>
#include <utility>

#include "apps/runtime/option_table.h"
#include "apps/runtime/path_claims.h"
#include "core/base/error.h"
#include "core/base/overloaded.h"

namespace worldgen::apps {
namespace {

namespace fs = std::filesystem;

void check_count(int64_t count) {
  if (count >= 0 && count <= kMaxWorlds) return;
  throw InputError(fmt::format("the number of forks is {}; it must be 0 to {}", count, kMaxWorlds));
}

}  // namespace

ApiWorldOptions::ApiWorldOptions(const NamedOptions& options, bool with_pilot) {
  static const std::array<Option<ApiWorldOptions>, 1> kText = {
      {{"text", "", "", [](ApiWorldOptions& o, const OptionValue& v) { o.text = v.text; }}}};
  OptionReader reader(options);
  reader.read<WorldOptions>(seed_options(), *this);
  reader.read(sampling_options(), sampling);
  reader.read<ApiWorldOptions>(kText, *this);
  if (with_pilot) reader.read<WorldOptions>(pilot_options(), *this);
  reader.refuse_the_rest("a world");
}

io::PromptOptions read_prompt_options(const NamedOptions& options) {
  io::PromptOptions read;
  OptionReader reader(options);
  reader.read(prompt_options(), read);
  reader.refuse_the_rest("a prompt");
  return read;
}

std::vector<uint64_t> consecutive_seeds(uint64_t first, int64_t count) {
  check_count(count);
  std::vector<uint64_t> seeds(count);
  std::iota(seeds.begin(), seeds.end(), first);
  return seeds;
}

ApiWorld::ApiWorld(std::shared_ptr<ApiEngine> engine, Rollout rollout)
    : engine_(std::move(engine)), rollout_(std::move(rollout)) {}

ApiWorld::ApiWorld(std::shared_ptr<ApiEngine> engine, const ApiWorldOptions& options)
    : engine_(std::move(engine)),
      rollout_(engine_->runtime(), resolve_world(options, engine_->model())) {
  if (options.text) set_text(*options.text);
}

ApiWorld ApiWorld::restore(std::shared_ptr<ApiEngine> engine, const fs::path& state,
                           const ApiWorldOptions& options) {
  HostModel& model = engine->model();
  InputWatch watch;
  watch.add(state);
  model.check_unchanged();
  const io::SavedState saved = io::read_state(state, model);
  watch.check();
  Rollout rollout(engine->runtime(), resolve_world(options, model, {saved, model}), saved);
  ApiWorld restored(std::move(engine), std::move(rollout));
  if (options.text && (!saved.world.text || saved.world.text->text.words != *options.text))
    restored.set_text(*options.text);
  return restored;
}

ApiWorld::ApiWorld(const ApiWorld& other)
    : engine_(other.engine_), rollout_(other.rollout_.fork()), inputs_(other.inputs_) {}

std::vector<ApiWorld> ApiWorld::forks(int64_t count, std::span<const uint64_t> seeds) const {
  check_count(count);
  if (!seeds.empty() && std::ssize(seeds) != count) {
    throw InputError(fmt::format("there are {} seeds for {} forks", seeds.size(), count));
  }
  const MemoryUse memory = engine_->runtime().memory();
  const size_t needed = count * rollout_.sampling().sequences() * memory.per_state;
  if (needed > memory.available) {
    throw InputError(fmt::format("{} forks need {} MiB, but {} has {} MiB free", count,
                                 needed >> 20, engine_->runtime().device().id,
                                 memory.available >> 20));
  }
  std::vector<ApiWorld> copies(count, *this);
  for (size_t i = 0; i < seeds.size(); ++i) copies[i].rollout_.set_seed(seeds[i]);
  return copies;
}

void ApiWorld::set_text(const std::string& text) {
  engine_->model().check_unchanged();
  rollout_.set_text(text);
}

void ApiWorld::prompt(const ApiPrompt& prompt, const Interruption& interruption) {
  const HostModel& model = engine_->model();
  const auto* path = std::get_if<fs::path>(&prompt.frames);
  const auto* script = std::get_if<std::string>(&prompt.actions);
  const std::optional<fs::path> file = script != nullptr ? action_file(*script) : std::nullopt;
  InputWatch watch;
  if (path != nullptr) watch.add(*path);
  if (file) watch.add(*file);
  model.check_unchanged();
  const io::ActionSequence actions =
      script == nullptr ? std::get<io::ActionSequence>(prompt.actions)
      : script->empty() ? io::ActionSequence()
                        : io::load_actions(*script, model.action_space(), {}, model.warn_once());

  Rollout copy = rollout_.fork();
  const auto append = [&](io::PromptReader& frames) {
    return copy.prompt(frames, actions, [&](int64_t /*frames*/) {
      if (interruption) interruption();
      return true;
    });
  };
  const int64_t count = std::visit(
      Overloaded{[&](const fs::path& frames) {
                   return append(*model.open_prompt(frames, prompt.options));
                 },
                 [&](const io::FrameArray& frames) {
                   model.check_takes_pictures();
                   io::PromptOptions options = prompt.options;
                   if (model.needs_picture()) options.fit = model.fit(options.fit);
                   return append(
                       *io::open_prompt(frames, model.frame_shape(), options, model.warn_once()));
                 },
                 [&](std::span<const uint8_t> frames) { return copy.prompt(frames, actions); }},
      prompt.frames);
  watch.check();
  model.check_unchanged();
  rollout_ = std::move(copy);
  if (path != nullptr) inputs_.emplace(fs::absolute(*path), "this world's prompt");
  if (file) inputs_.emplace(fs::absolute(*file), "this world's actions file");
  if (const auto warning = prompt_mismatch(model, count, actions, file))
    model.warn_once()(*warning);
}

void ApiWorld::save(const fs::path& state) const {
  const HostModel& model = engine_->model();
  PathClaims claims;
  claims.read(model);
  for (const auto& [path, role] : inputs_) claims.read(path, role);
  claims.write(state, "", "the state");
  claims.check();
  model.check_unchanged();
  io::AtomicFile file(state);
  file.write_stream([&](std::ostream& out) { io::write_state(out, rollout_.save(), model); });
  model.check_unchanged();
  file.commit();
}

}  // namespace worldgen::apps
