#include "apps/render/render.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "apps/jobs/runner.h"
#include "apps/render/replay.h"
#include "apps/terminal/json.h"
#include "core/base/error.h"

namespace worldgen::apps {
namespace {

using Status = JobResult::Status;

RenderOptions checked(RenderOptions options) {
  JobOptions& job = options.job;
  if (!job.frames) {
    throw InputError("--frames is missing; try worldgen --frames 300, or see worldgen --help");
  }
  const io::PromptOptions& prompt = job.prompt_options;
  if ((prompt.range || prompt.fps || prompt.fit) && !job.prompt) {
    throw InputError("--prompt-range, --prompt-fps and --fit need --prompt");
  }
  if (job.prompt_actions && !job.prompt) throw InputError("--prompt-actions needs --prompt");
  if (job.outputs.empty()) job.outputs = {"out.mp4"};
  if (options.console.json && std::ranges::count(job.outputs, "-") > 0) {
    throw InputError("--json and -o - both write to standard output; keep one");
  }
  return options;
}

std::string what_is_kept(const Job& job, const JobResult& result) {
  std::vector<std::string> names;
  for (const std::string& name : job.output_names()) {
    if (name != "-") names.push_back(io::partial_path(name).string());
  }
  if (!result.kept_partial || names.empty()) return "";
  const std::string frames = counted(result.frames, "frame");
  if (result.error) return fmt::format("\nkept {} as NAME.partial.EXT where possible", frames);
  return fmt::format("; kept {} in {}", frames, fmt::join(names, ", "));
}

void throw_unless_done(const Job& job, const JobResult& result) {
  if (result.status == Status::kInterrupted) {
    throw Interrupted(pending_signal(), "interrupted" + what_is_kept(job, result));
  }
  if (result.status == Status::kDone) return;
  if (result.frames == 0) std::rethrow_exception(result.error);  // bad input keeps its status
  throw std::runtime_error(message_of(result.error) + what_is_kept(job, result));
}

Json summary(const Job& job, const JobResult& result, FrameShape shape) {
  const WorldSettings& world = job.world;
  Json json = {{"status", status_name(result.status)}};
  if (result.error) json["error"] = message_of(result.error);
  if (world.pilot) {
    json["pilot"] = world.pilot->config.path.string();
    json["temperature"] = world.temperature;
  }
  if (result.score) json.update(result.score->json());
  if (job.prompt) {
    json["prompt_frames"] = result.prompt_frames;
    json["prompt_seconds"] = result.prompt_seconds;
  }
  json.update({{"outputs", job.output_names()},
               {"frames", result.frames},
               {"height", shape.height},
               {"width", shape.width},
               {"channels", shape.channels},
               {"scale", job.video.scale},
               {"fps", job.video.fps},
               {"seed", world.seed},
               {"steps", world.sampling.steps},
               {"cfg", world.sampling.guidance},
               {"commit", commit_name(world.sampling.commit)},
               {"seconds", result.seconds},
               {"frames_per_second", result.frames_per_second()},
               {"peak_memory_bytes", peak_resident_bytes()}});
  return json;
}

}  // namespace

void run_render(const RenderOptions& flags) {
  std::optional<Replay> replay;
  if (flags.replay) replay.emplace(flags);
  const RenderOptions options = checked(replay ? replay->fill_in(flags) : flags);
  HostModel model(options.model, warn);
  Job job = JobPlanner(model).plan(options.job, replay && replay->has_picture());
  PathClaims claims;
  if (replay) {
    replay->complete(job, model);
    claims.read(*options.replay, "the bundle");
  }
  claims.read(model);
  claim_files(job, claims);
  claims.check();
  defer_stop_signals();
  check_writable(job);
  Runtime runtime(model, options.device);
  runtime.expect_no_pauses();
  note(options.console, runtime.describe_choice());

  JobResult result;
  std::optional<double> first_frame_seconds;
  {
    Progress progress(options.console, job.frames);
    run_jobs(runtime, {&job, 1},
             {.keep_failed_frames = true,
              .on_step =
                  [&](int64_t frames) {
                    if (!first_frame_seconds) first_frame_seconds = seconds_since_launch();
                    progress.update(frames);
                  },
              .on_prompt = [&](int64_t frames) { progress.update_prompt(frames); },
              .on_result = [&](size_t /*job*/, const JobResult& ended) { result = ended; }});
  }

  if (options.console.json) {
    Json json = summary(job, result, model.frame_shape());
    json["first_frame_seconds"] = first_frame_seconds.value_or(NAN);  // which prints as null
    if (replay && replay->matches()) json["replay_matches"] = *replay->matches();
    print_result(summary_line(runtime, json));
  }
  throw_unless_done(job, result);
  if (replay) replay->report(runtime.describe_device(), options.console);
  const std::string prompt =
      !job.prompt ? ""
                  : fmt::format(", after a prompt of {} in {:.1f} s",
                                counted(result.prompt_frames, "frame"), result.prompt_seconds);
  note(options.console,
       fmt::format("wrote {} to {} in {:.1f} s, {}{}", counted(job.frames, "frame"),
                   fmt::join(job.output_names(), ", "), result.seconds - result.prompt_seconds,
                   speed_text(result.frames_per_second()), prompt));
  if (const std::optional<EpisodeScore>& score = result.score) {
    note(options.console, fmt::format("the model gives a return of {:.4g} over {}{}",
                                      score->total_reward, counted(score->steps, "step"),
                                      score->terminated ? ", and ends the episode there" : ""));
  }
}

}  // namespace worldgen::apps
