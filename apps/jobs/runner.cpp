#include "apps/jobs/runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <list>
#include <ostream>

#include "apps/terminal/process.h"
#include "core/base/error.h"
#include "io/output/output_pool.h"
#include "io/tensors/npy.h"

namespace worldgen::apps {
namespace {

using Status = JobResult::Status;

// With many streams, waking a thread for every frame would cost the rendering thread too much.
constexpr size_t kBatchChunkBytes = size_t{128} << 10;
constexpr size_t kStatesKept = 4;

// Encoders open at the first frame. With `reserve`, other processes are kept off until then.
io::StreamPlan stream_plan(const Job& job, bool reserve) {
  io::StreamPlan plan{{}, job.writes_values(), job.tap != nullptr, job.tap};
  for (const io::OutputSpec& output : job.outputs) {
    plan.sinks.emplace_back([&output, held = reserve ? io::reserve(output) : nullptr]() mutable {
      held.reset();
      return io::open_sink(output);
    });
    if (io::format_of(output.path) != io::Format::kNpy) plan.needs_pixels = true;
  }
  return plan;
}

// The last columns of --save-actions, for a model with a reward head.
const char* outcome_header(std::span<const Outcome> outcomes) {
  return outcomes.empty() ? "" : ",reward,end_probability";
}

std::string outcome_cells(std::span<const Outcome> outcomes, size_t step) {
  if (outcomes.empty()) return "";
  return fmt::format(",{},{}", outcomes[step].reward, outcomes[step].end_probability);
}

// The CSV of --save-actions, which --actions reads back.
void write_actions(std::ostream& out, const io::ActionSequence& actions,
                   const io::ActionSpace& space, int64_t steps, const char* unit,
                   std::span<const Outcome> outcomes) {
  out << unit << ",action" << outcome_header(outcomes) << '\n';
  for (int64_t step = 0; step < steps; ++step) {
    const std::string text = io::action_text(actions.at(static_cast<uint64_t>(step)), space);
    const char* quote = text.find(',') == std::string::npos ? "" : "\"";
    out << step << ',' << quote << text << quote << outcome_cells(outcomes, step) << '\n';
  }
}

void write_choices(std::ostream& out, std::span<const Choice> choices,
                   std::span<const Outcome> outcomes) {
  out << "step,action,log_probability" << outcome_header(outcomes) << '\n';
  for (size_t step = 0; step < choices.size(); ++step) {
    out << fmt::format("{},{},{}{}\n", step, choices[step].action, choices[step].log_probability,
                       outcome_cells(outcomes, step));
  }
}

// What is needed of a job until its files are closed, which is after its world is given up.
struct Record {
  size_t index = 0;
  JobResult result;
  Stopwatch clock;
  InputWatch noise_watch;
  std::shared_ptr<const io::ActionSequence> actions;
  std::optional<io::SavedState> state;
  std::vector<Choice> choices;    // of a pilot, if they are to be saved
  std::vector<Outcome> outcomes;  // likewise; a model that has them makes one frame a step
  // Open from the start, so that no other process takes their names.
  std::unique_ptr<io::Sink> actions_file, attention_file, state_file;
};

struct Slot {
  std::shared_ptr<Record> record = std::make_shared<Record>();
  std::shared_ptr<io::OutputPool::Stream> stream;
  std::unique_ptr<Rollout> rollout;
  std::optional<io::NpyFile> noise_file;
  std::vector<float> noise;           // of one step
  std::vector<Action> frame_actions;  // the same
  size_t sampling_changes_made = 0, text_changes_made = 0;
  bool writes_values = false;
  bool lost_output = false;  // it ends with this step, and its world is still worth saving
  bool stopped = false;      // its world is not
};

class Runner {
 public:
  Runner(Runtime& runtime, std::span<const Job> jobs, const RunSettings& settings)
      : runtime_(runtime),
        model_(runtime.model()),
        jobs_(jobs),
        settings_(settings),
        pool_(settings.output_threads, settings.slots == 1 ? 0 : kBatchChunkBytes) {}

  void run() {
    try {
      for (fill_slots(); !slots_.empty() && pending_signal() == 0; fill_slots()) step();
    } catch (...) {
      for (Slot& slot : slots_) fail(slot, std::current_exception());
      end_all();
      throw;
    }
    end_all();
  }

 private:
  const Job& job_of(const Slot& slot) const { return jobs_[slot.record->index]; }

  bool is_over(const Slot& slot) const {
    return slot.stopped || slot.record->result.frames == job_of(slot).frames;
  }

  static void fail(Slot& slot, std::exception_ptr error) {
    slot.record->result.error = std::move(error);
    slot.stopped = true;
  }

  void fill_slots() {
    while (slots_.size() < settings_.slots && next_ < jobs_.size() && pending_signal() == 0) {
      pool_.wait_for_closing(settings_.slots);  // bounds open files and queued frames
      Slot slot;
      slot.record->index = next_++;
      try {
        start(slot);
      } catch (const std::exception&) {
        fail(slot, std::current_exception());
      }
      if (slot.stopped) {
        if (!slot.stream) slot.stream = io::OutputPool::open({});
        end(slot);
        continue;
      }
      take_frames(slot);  // that a resumed state had left over
      change_text(slot);
      if (is_over(slot) || slot.lost_output) {
        end(slot);
        settings_.on_step(frames_);
        continue;
      }
      slots_.push_back(std::move(slot));
    }
  }

  // The last few states read are kept, as many jobs tend to branch from each.
  const io::SavedState& state_at(const std::filesystem::path& path) {
    const auto known = std::ranges::find(states_, path, &decltype(states_)::value_type::first);
    if (known != states_.end()) {
      states_.splice(states_.begin(), states_, known);
    } else {
      if (states_.size() == kStatesKept) states_.pop_back();
      states_.emplace_front(path, io::read_state(path, model_));
    }
    return states_.front().second;
  }

  void start(Slot& slot) {
    const Job& job = job_of(slot);
    slot.stream = io::OutputPool::open(stream_plan(job, jobs_.size() == 1));
    slot.writes_values = job.writes_values();
    open_side_files(job, *slot.record);
    const auto check_inputs = [&job] {
      for (const auto& watch : job.watches) watch->check();
    };
    check_inputs();
    try {
      read_inputs(job, slot);
    } catch (const InputError&) {
      check_inputs();  // a file that is being replaced looks damaged
      throw;
    }
    check_inputs();
  }

  // The files' contents are asked for on one of the pool's threads.
  void open_side_files(const Job& job, Record& record) const {
    if (job.save_actions) {
      record.actions_file = io::make_side_file(*job.save_actions, [&](std::ostream& out) {
        if (job.world.pilot) return write_choices(out, record.choices, record.outcomes);
        write_actions(out, *record.actions, model_.action_space(),
                      job.actions_for(record.result.frames),
                      job.actions_per_frame ? "frame" : "step", record.outcomes);
      });
    }
    if (job.dump_attention) {
      record.attention_file = io::make_npy_sink(*job.dump_attention, runtime_.attention_shape());
    }
    if (job.save_state) {
      record.state_file = io::make_side_file(*job.save_state, [&](std::ostream& out) {
        io::write_state(out, record.state.value(), model_);
      });
    }
  }

  void read_inputs(const Job& job, Slot& slot) {
    slot.record->actions = job.actions->load();
    slot.rollout = job.resume
                       ? std::make_unique<Rollout>(runtime_, job.world, state_at(*job.resume))
                       : std::make_unique<Rollout>(runtime_, job.world);
    slot.text_changes_made = job.texts.start(*slot.rollout);
    if (job.prompt) read_prompt(job, *job.prompt, slot);
    if (!job.start_picture.empty()) slot.rollout->prompt(job.start_picture);
    if (job.noise) {
      const auto since = InputWatch::Clock::now();
      slot.noise_file.emplace(*job.noise);
      slot.record->noise_watch.add_mapped(*job.noise, since);
      slot.noise.resize(model_.model()->noise_size());
    }
  }

  // A world with part of its prompt is of no use, so a signal here ends the job with nothing.
  void read_prompt(const Job& job, const std::filesystem::path& path, Slot& slot) {
    const Stopwatch clock;
    JobResult& result = slot.record->result;
    const std::shared_ptr<const io::ActionSequence> actions = job.prompt_actions->load();
    result.prompt_frames = slot.rollout->prompt(*model_.open_prompt(path, job.prompt_options),
                                                *actions, [&](int64_t frames) {
                                                  settings_.on_prompt(frames);
                                                  slot.stopped = pending_signal() != 0;
                                                  return !slot.stopped;
                                                });
    result.prompt_seconds = clock.seconds();
    if (slot.stopped) return;
    settings_.on_prompt(result.prompt_frames);
    const auto warning =
        prompt_mismatch(model_, result.prompt_frames, *actions, job.prompt_actions->file());
    if (warning) model_.warn_once()(fmt::format("{}: {}", path.string(), *warning));
  }

  void change_text(Slot& slot) const {
    if (is_over(slot) || slot.lost_output) return;
    try {
      slot.text_changes_made = job_of(slot).texts.advance(*slot.rollout, slot.text_changes_made,
                                                          slot.record->result.frames);
    } catch (const std::exception&) {
      fail(slot, std::current_exception());
    }
  }

  RolloutStep next_step(Slot& slot) const {
    const Job& job = job_of(slot);
    const int64_t frames = slot.record->result.frames;
    const int64_t step = job.steps_for(frames);
    for (const auto& change : std::span(job.sampling_changes).subspan(slot.sampling_changes_made)) {
      if (change.step > step) break;
      slot.rollout->set_sampling(change.sampling);
      ++slot.sampling_changes_made;
    }
    const auto index = static_cast<uint64_t>(step);
    if (slot.noise_file) slot.noise_file->read(index * slot.noise.size(), slot.noise);
    slot.frame_actions.resize(job.actions_per_frame ? slot.rollout->next_step_frames() : 0);
    for (size_t i = 0; i < slot.frame_actions.size(); ++i)
      slot.frame_actions[i] = slot.record->actions->at(frames + i);
    const bool saves_leftover = job.save_state && frames + job.frames_per_step > job.frames;
    return {.rollout = slot.rollout.get(),
            .action = slot.record->actions->at(index),
            .piloted = job.world.pilot != nullptr,
            .noise = slot.noise,
            .with_values = slot.writes_values || saves_leftover,
            .frame_actions = slot.frame_actions};
  }

  void step() {
    steps_.clear();
    for (Slot& slot : slots_) dump_attention(slot, steps_.emplace_back(next_step(slot)));
    runtime_.step(steps_);
    for (Slot& slot : slots_) {
      take_frames(slot);
      change_text(slot);
      if (is_over(slot) || slot.lost_output) end(slot);
    }
    std::erase_if(slots_, [](const Slot& slot) { return !slot.rollout; });
    settings_.on_step(frames_);
    if (watched_.seconds() >= 1) check_mapped_inputs();
  }

  // So that a long run ends early. What decides is the check in close().
  void check_mapped_inputs() {
    watched_ = {};
    model_.check_unchanged();
    for (Slot& slot : slots_) {
      try {
        slot.record->noise_watch.check();
      } catch (const std::runtime_error&) {
        fail(slot, std::current_exception());
      }
    }
  }

  void dump_attention(Slot& slot, const RolloutStep& step) {
    if (!slot.record->attention_file) return;
    const std::vector<float> shares = runtime_.attention_shares(step);
    try {
      slot.record->attention_file->write({shares, {}});
    } catch (const std::exception&) {
      slot.record->attention_file.reset();
      slot.record->result.error = std::current_exception();
      slot.lost_output = true;
    }
  }

  void add_outcome(Slot& slot, const Outcome& outcome) const {
    std::optional<EpisodeScore>& score = slot.record->result.score;
    (score ? *score : score.emplace()).add(outcome);
    if (job_of(slot).save_actions) slot.record->outcomes.push_back(outcome);
  }

  // Those past the job's last stay with the rollout, for its saved state.
  void take_frames(Slot& slot) {
    int64_t& frames = slot.record->result.frames;
    while (!is_over(slot)) {
      Rollout& rollout = *slot.rollout;
      if (!rollout.is_finite()) {
        return fail(slot, std::make_exception_ptr(std::runtime_error(fmt::format(
                              "frame {} has NaN or infinite values; check the weights, the noise "
                              "and the guidance",
                              frames))));
      }
      const std::optional<Rollout::Frame> frame = rollout.take_frame();
      if (!frame) return;
      if (const auto& choice = rollout.choice(); choice && job_of(slot).save_actions) {
        slot.record->choices.push_back(*choice);
      }
      if (const auto& outcome = rollout.outcome()) add_outcome(slot, *outcome);
      if (!pool_.push(slot.stream, {frame->values, frame->pixels})) slot.lost_output = true;
      ++frames;
      ++frames_;
    }
  }

  void end_all() {
    for (Slot& slot : slots_) {
      if (slot.rollout) end(slot);
    }
    pool_.wait_for_closing();
  }

  void end(Slot& slot) {
    const Job& job = job_of(slot);
    Record& record = *slot.record;
    const bool is_kept = !slot.lost_output || settings_.keep_failed_frames;
    if (job.save_state && !slot.stopped && is_kept && record.result.frames > 0) {
      pool_.wait_for_closing(static_cast<size_t>(settings_.output_threads));  // states are large
      try {
        record.state = slot.rollout->save();
      } catch (const std::exception&) {
        fail(slot, std::current_exception());
      }
    }
    if (!record.state) record.state_file.reset();
    slot.rollout.reset();
    frames_ += job.frames - record.result.frames;
    pool_.close(slot.stream, [this, ended = std::move(slot.record)](io::SinkSet& sinks) {
      close(*ended, sinks);
    });
  }

  // On one of the pool's threads.
  void close(Record& ended, io::SinkSet& sinks) const {
    JobResult result = ended.result;
    const auto worth_keeping = [&] {
      if (!result.error) result.error = sinks.error();
      return result.frames > 0 && (!result.error || settings_.keep_failed_frames);
    };
    for (auto* file : {&ended.actions_file, &ended.attention_file, &ended.state_file}) {
      if (*file) sinks.add([file] { return std::move(*file); });
    }
    if (worth_keeping()) sinks.finish();
    bool keep = worth_keeping();
    try {  // last, as a state's fingerprint reads the weights
      model_.check_unchanged();
      ended.noise_watch.check();
    } catch (const std::runtime_error&) {
      result.error = std::current_exception();
      keep = false;
    }
    const bool complete = !result.error && result.frames == jobs_[ended.index].frames;
    result.kept_partial = keep && !complete && !sinks.empty();
    if (keep) sinks.publish(complete ? io::Ending::kComplete : io::Ending::kPartial);
    sinks.discard();

    if (!result.error) result.error = sinks.error();
    result.status = complete ? Status::kDone : Status::kInterrupted;
    if (result.error) result.status = Status::kFailed;
    result.seconds = ended.clock.seconds();
    settings_.on_result(ended.index, result);
  }

  Runtime& runtime_;
  const HostModel& model_;
  std::span<const Job> jobs_;
  const RunSettings& settings_;
  std::list<std::pair<std::filesystem::path, io::SavedState>> states_;  // newest first
  std::vector<Slot> slots_;
  std::vector<RolloutStep> steps_;
  size_t next_ = 0;
  int64_t frames_ = 0;
  Stopwatch watched_;    // since the mapped inputs were checked
  io::OutputPool pool_;  // last, since its threads use the members above
};

}  // namespace

std::string_view status_name(Status status) {
  if (status == Status::kDone) return "done";
  return status == Status::kFailed ? "failed" : "interrupted";
}

void run_jobs(Runtime& runtime, std::span<const Job> jobs, const RunSettings& settings) {
  Runner(runtime, jobs, settings).run();
}

}  // namespace worldgen::apps
