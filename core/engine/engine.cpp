#include "core/engine/engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <unordered_set>

#include "core/base/error.h"
#include "core/base/noise.h"
#include "core/engine/attention_shares.h"
#include "core/engine/sequence_group.h"

namespace worldgen {
namespace {

// Null if the whole is empty.
template <typename Element>
Element* part_of(std::span<Element> whole, size_t first) {
  return whole.empty() ? nullptr : &whole[first];
}

// One sample's draws after the first, out of a request's noise.
std::vector<float> fresh_draws(const Model& model, std::span<const float> noise, size_t index) {
  const size_t size = model.sample_shape().size(), draw = model.chunk_size() * size;
  std::vector<float> draws;
  for (size_t first = draw + index * size; first < noise.size(); first += draw) {
    draws.insert(draws.end(), &noise[first], &noise[first] + size);
  }
  return draws;
}

// The world's last window of readings, and then those of the request's frames. The very first
// reading also stands for all before it.
std::vector<float> readings_of(const KeyMap& map, std::vector<float> known,
                               const StepRequest& request) {
  for (int frame = 0; frame < request.world->next_step_frames(); ++frame) {
    const std::vector<float> reading = map.reading(
        (request.frame_actions.empty() ? request.action : request.frame_actions[frame]).controls);
    for (int copies = known.empty() ? map.window + 1 : 1; copies > 0; --copies)
      known.insert(known.end(), reading.begin(), reading.end());
  }
  return known;
}

void check_vector(const Controls& controls, const ActionRange& range) {
  const std::vector<float> numbers = range.numbers(controls);
  if (controls != Controls{.raw = controls.raw} || std::ssize(numbers) != range.size() ||
      !std::ranges::all_of(numbers, [](float number) { return std::isfinite(number); })) {
    throw InputError(
        fmt::format("this model's action is a vector of {} finite numbers", range.size()));
  }
}

Outcome mean_outcome(std::span<const float> rows) {
  double reward = 0, logit = 0;
  for (size_t i = 0; i < rows.size(); i += 2) {
    reward += rows[i];
    logit += rows[i + 1];
  }
  const double tokens = static_cast<double>(rows.size()) / 2;
  return {static_cast<float>(reward / tokens),
          static_cast<float>(1 / (1 + std::exp(-logit / tokens)))};
}

}  // namespace

Engine::Engine(std::shared_ptr<const Model> model, std::unique_ptr<Backend> backend)
    : model_(std::move(model)), backend_(std::move(backend)) {
  if (model_->autoencoder() != nullptr) decoder_.emplace(model_->autoencoder()->decoder, *backend_);
  if (auto first = model_->first_schedule())
    first_schedule_ = backend_->add_schedule(std::move(*first));
}

MemoryUse Engine::memory() const {
  MemoryUse use = backend_->memory();
  use.per_sequence_scratch *= model_->chunk_size();
  for (const auto* half : {&decoder_, &encoder_}) {
    const MemoryUse more = *half ? (*half)->memory() : MemoryUse{};
    use.weights += more.weights;
    use.caches += more.caches;
    use.scratch += more.scratch;
    use.per_state += more.per_state;
  }
  if (decoder_)
    use.per_sequence_scratch += model_->frames_per_step() * model_->frame_shape().size();
  return use;
}

Cost Engine::step_cost(const Sampling& sampling) const {
  Cost cost = schedule_cost(model_->network(),
                            model_->generation_schedule(sampling.steps, sampling.commit));
  cost.flops *= static_cast<double>(sampling.sequences()) * model_->chunk_size();
  cost.cache_elements *= static_cast<double>(sampling.sequences());
  for (int i = 0; decoder_ && i < model_->chunk_size(); ++i) {
    const StreamingNetwork& decoder = model_->autoencoder()->decoder;
    cost.add(schedule_cost(decoder.network, decoder.next));
  }
  return cost;
}

void Engine::check(const Action& action) const {
  if (action.id < 0 || action.id >= model_->action_count()) {
    throw InputError(fmt::format("action {} does not exist; this model has 0 to {}", action.id,
                                 model_->action_count() - 1));
  }
  if (action.controls == Controls{}) return;
  if (const ActionRange* range = model_->action_range())
    return check_vector(action.controls, *range);
  if (!model_->takes_controls()) throw InputError("this model takes no keyboard or mouse");
  for (int button = model_->button_count(); button < kMaxButtons; ++button) {
    if (action.controls.held(button)) {
      throw InputError(fmt::format("button {} does not exist; this model has 0 to {}", button,
                                   model_->button_count() - 1));
    }
  }
}

void Engine::check(std::span<const StepRequest> requests) const {
  const size_t samples = model_->chunk_size() * model_->sample_shape().size();
  const size_t video = model_->frames_per_step() * model_->frame_shape().size();
  const auto fits = [](const auto& buffer, size_t size, size_t or_size = 0) {
    return buffer.empty() || buffer.size() == size || buffer.size() == or_size;
  };
  std::unordered_set<const World*> seen(requests.size());
  for (const StepRequest& request : requests) {
    const World& world = *request.world;
    if (world.engine_ != this || !seen.insert(&world).second) {
      throw std::logic_error("a step takes each of the engine's own worlds at most once");
    }
    const size_t next = world.next_step_frames() * model_->frame_shape().size();
    if (!fits(request.noise, model_->noise_size()) ||
        !fits(request.frames.latents, decoder_ ? samples : 0) ||
        !fits(request.frames.pixels, video, next) || !fits(request.frames.values, video, next)) {
      throw std::logic_error("a request's buffers must have the size of one step");
    }
    if (!request.frame_actions.empty() &&
        (model_->key_map() == nullptr ||
         std::ssize(request.frame_actions) != world.next_step_frames())) {
      throw std::logic_error("a model with a key map takes an action for each frame of a step");
    }
    if (request.piloted && !world.policy_) throw std::logic_error("the world has no pilot");
    check(request.action);
  }
}

void Engine::load_context(World& world, const Schedule& schedule, std::span<const float> rows) {
  if (!context_schedule_) context_schedule_ = backend_->add_schedule(schedule);
  Group group{*context_schedule_, world.sampling_.guided()};
  group.add(world, 0, 1, {}, nullptr);
  for (SequenceStep& step : group.sequences) step.inputs[kContextInput] = {rows.data()};
  run_and_wait(*backend_, [&] { backend_->run(group.batch()); });
}

ScheduleId Engine::schedule_for(const World& world) {
  if (first_schedule_ && world.steps_generated_ == 0) return *first_schedule_;
  const Sampling& sampling = world.sampling_;
  const std::pair key(sampling.steps, sampling.commit);
  if (const auto found = schedules_.find(key); found != schedules_.end()) return found->second;
  const ScheduleId id =
      backend_->add_schedule(model_->generation_schedule(sampling.steps, sampling.commit));
  schedules_.emplace(key, id);
  return id;
}

PolicyRunner& Engine::runner_for(const std::shared_ptr<const Pilot>& pilot) {
  const auto found = std::ranges::find(pilots_, pilot, &PolicyRunner::pilot);
  if (found != pilots_.end()) return *found;
  check_fit(*pilot, *model_);
  return pilots_.emplace_back(pilot, backend_->load(pilot->network));
}

void Engine::renew_plans(std::span<const StepRequest> requests) {
  for (PolicyRunner& runner : pilots_) {
    std::vector<PlanRequest> plans;
    for (const StepRequest& request : requests) {
      PolicyState* policy = request.world->policy_.get();
      if (!request.piloted || policy->has_plan() || &policy->runner() != &runner) continue;
      plans.push_back({policy, request.world->seed_, request.world->steps_generated_});
    }
    if (!plans.empty()) runner.plan(plans);
  }
}

// The sequences have their inputs, and no outputs yet.
std::vector<Engine::Group> Engine::group(std::span<const StepRequest> requests) {
  check(requests);
  renew_plans(requests);
  const size_t size = model_->sample_shape().size();
  for (const StepRequest& request : requests) require_text(*request.world);
  std::vector<Group> groups;
  for (size_t index = 0; index < requests.size(); ++index) {
    const StepRequest& request = requests[index];
    const World& world = *request.world;
    const ScheduleId schedule = schedule_for(world);
    const bool guided = world.sampling_.guided();
    const int chunk = world.next_chunk();
    auto found = std::ranges::find_if(groups, [&](const Group& other) {
      return other.schedule == schedule && other.guided == guided && other.chunk == chunk;
    });
    if (found == groups.end()) found = groups.insert(found, {schedule, guided, chunk});
    found->requests.push_back(index);
    const KeyMap* map = model_->key_map();
    if (map != nullptr) found->readings.push_back(readings_of(*map, world.readings_, request));
    for (int i = 0; i < chunk; ++i) {
      const float* fresh =
          request.noise.size() <= model_->chunk_size() * size
              ? nullptr
              : found->inputs.emplace_back(fresh_draws(*model_, request.noise, i)).data();
      SequenceStep& step =
          found->add(world, i, chunk, request.action, part_of(request.noise, i * size), fresh);
      step.inputs[kConditionInput] = {condition_of(world, i)};
      if (map != nullptr) {
        const size_t last_frame =
            world.next_step_frames() - 1 - (chunk - 1 - i) * model_->frames_per_sample();
        step.inputs[kControlsInput] = {&found->readings.back()[last_frame * map->size()]};
      }
      if (request.piloted) step.device_action = world.policy_->planned_action();
    }
  }
  return groups;
}

void Engine::run(Group& group, std::span<const StepRequest> requests,
                 std::span<StepResult> results) {
  const size_t chunk = group.chunk, count = group.requests.size() * chunk;
  const size_t size = model_->sample_shape().size();
  if (decoder_ && latent_room_ < count * size) {
    latents_ = backend_->allocate(count * size * sizeof(float));
    latent_room_ = count * size;
  }
  const auto latent = [&](size_t i) { return static_cast<float*>(latents_.get()) + i * size; };
  if (model_->text() != nullptr) group.samples.assign(count, std::vector<float>(size));
  if (const std::optional<BufferId> outcome = model_->network().output(kOutcomeOutput)) {
    group.outcomes.assign(group.requests.size(),
                          std::vector<float>(model_->network().buffer(*outcome).size()));
  }

  for (size_t i = 0; i < count; ++i) {
    const StepRequest& request = requests[group.requests[i / chunk]];
    StepResult& result = results[group.requests[i / chunk]];
    const FrameBuffers& out = request.frames;
    const size_t first = i % chunk * size;
    const PolicyState* policy = request.world->policy_.get();
    SequenceStep& step = group.sequences[i * group.batch().group_size()];
    step.finite = &result.finite;
    if (!decoder_) {
      step.outputs[kCallerOutput] = {part_of(out.values, first), part_of(out.pixels, first),
                                     out.memory};
      ++result.frames;
    } else if (group.samples.empty()) {
      step.outputs[kCallerOutput] = {part_of(out.latents, first), nullptr, out.memory};
    } else {
      step.outputs[kCallerOutput] = {group.samples[i].data()};
    }
    float* next = decoder_ ? latent(i) : policy != nullptr ? policy->next_frame() : nullptr;
    step.outputs[kEngineOutput] = {next, nullptr, Memory::kDevice};
    if (!group.outcomes.empty() && (i + 1) % chunk == 0)
      step.outputs[kOutcomeOutput] = {group.outcomes[i / chunk].data()};
  }
  StepBatch batch = group.batch();
  batch.next_step_follows = no_pauses_;
  backend_->run(batch);
  for (size_t i = 0; decoder_ && i < count; ++i) {
    const size_t index = group.requests[i / chunk];
    decode(*requests[index].world, latent(i), requests[index].frames, results[index]);
  }
}

// Appends a latent's frames to those of the step.
void Engine::decode(World& world, const float* latent, const FrameBuffers& out,
                    StepResult& result) {
  const size_t size = model_->frame_shape().size(), first = result.frames * size;
  const int frames = world.decoder_->frames_committed() == 0 ? model_->first_sample_frames()
                                                             : model_->frames_per_sample();
  decoder_->run_for_end(*world.decoder_, {latent, Memory::kDevice},
                        {part_of(out.values, first), part_of(out.pixels, first), out.memory},
                        frames * size, &result.finite);
  result.frames += frames;
}

void Engine::commit(Group& group, std::span<const StepRequest> requests,
                    std::span<StepResult> results) {
  auto sample = group.samples.begin();
  auto readings = group.readings.begin();
  auto outcome = group.outcomes.begin();
  for (const size_t index : group.requests) {
    World& world = *requests[index].world;
    if (const KeyMap* map = model_->key_map()) {
      world.readings_.assign(readings->end() - ptrdiff_t{map->window} * map->size(),
                             readings->end());
      ++readings;
    }
    if (world.policy_) results[index].choice = world.policy_->commit(requests[index].piloted);
    if (outcome != group.outcomes.end()) results[index].outcome = mean_outcome(*outcome++);
    ++world.steps_generated_;
    world.encoder_ = nullptr;
    for (const auto& sequence : world.sequences_) sequence->commit(group.chunk, group.chunk);
    for (int i = 0; i < group.chunk && sample != group.samples.end(); ++i, ++sample) {
      if (float* asked = part_of(requests[index].frames.latents, i * sample->size())) {
        backend_->copy(asked, sample->data(), sample->size() * sizeof(float));
      }
      world.remember(std::move(*sample));
    }
  }
}

std::vector<StepResult> Engine::step(std::span<const StepRequest> requests) {
  std::vector<StepResult> results(requests.size());
  std::vector<Group> groups;
  run_and_wait(*backend_, [&] {
    groups = group(requests);
    for (Group& members : groups) run(members, requests, results);
  });
  for (Group& members : groups) commit(members, requests, results);
  return results;
}

std::vector<float> Engine::attention_shares(const StepRequest& request) {
  std::vector<float> shares;
  run_and_wait(*backend_, [&] {
    shares =
        worldgen::attention_shares(model_->network(), *backend_, group({&request, 1})[0].batch());
  });
  return shares;
}

std::vector<OperationTime> Engine::profile(std::span<const StepRequest> requests) {
  std::vector<OperationTime> times;
  run_and_wait(*backend_, [&] {
    const std::vector<Group> groups = group(requests);
    if (groups.size() != 1) throw std::logic_error("profiled worlds must share their settings");
    times = backend_->profile(groups.front().batch());
  });
  if (!decoder_) return times;
  const int calls = static_cast<int>(requests.size()) * model_->chunk_size();
  std::vector<float> latent(model_->sample_shape().size());
  for (uint32_t i = 0; i < latent.size(); ++i) latent[i] = noise_element(0, 0, i);
  const double seconds = decoder_->seconds_for(*requests.front().world->decoder_, {latent.data()});
  times.push_back({"decode", calls, calls * seconds});
  return times;
}

}  // namespace worldgen
