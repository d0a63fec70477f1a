#include "apps/jobs/job_options.h"

#include <boost/algorithm/string/split.hpp>

#include "io/base/file.h"
#include "io/base/limits.h"

namespace worldgen::apps {
namespace {

using Value = const OptionValue&;

constexpr int kMaxFrames = 1'000'000'000;

void add_switches(JobOptions& job, Value value) {
  std::vector<std::string> words;
  for (const std::string& word :
       boost::split(words, value.text, [](char letter) { return letter == ','; })) {
    const int frame = OptionValue{word, value.place}.integer(0, kMaxFrames);
    if (!job.switch_at.empty() && frame < job.switch_at.back())
      value.expected("frames in rising order");
    job.switch_at.push_back(frame);
  }
}

}  // namespace

OptionTable<JobOptions> content_options() {
  using J = JobOptions;
  static const std::vector<Option<J>> table = {
      {"output", "PATH", ".mp4 .mkv .webm .gif .npy name_%04d.png or - (Y4M); may be repeated",
       [](J& o, Value v) { o.outputs.push_back(v.path()); }},
      {"actions", "FILE|SCRIPT",
       "One action a step, such as 'stay*10,up*20' or 'W*30'; the last holds",
       [](J& o, Value v) { o.actions = io::with_home(v.text); }},
      {"actions-per", "UNIT", "What one action lasts: step (default) or, in Matrix-Game, frame",
       [](J& o, Value v) {
         o.actions_per_frame = v.word({"step", "frame"}) == "frame";
       }},
      {"text", "TEXT", "What a Wan model is to show; repeat it to change the text as it runs",
       [](J& o, Value v) { o.texts.push_back(v.text); }},
      {"switch-at", "FRAME,...", "Where each later text takes over (default: as the config says)",
       add_switches},
      {"noise", "FILE.npy", "In place of seeded noise: float32 [steps, H, W, C], or by chunk",
       [](J& o, Value v) { o.noise = v.path(); }},
      {"prompt", "PATH", "An image, video, folder of images or .npy to continue from",
       [](J& o, Value v) { o.prompt = v.path(); }},
      {"prompt-actions", "FILE|SCRIPT", "The prompt's actions (default 0, or idle)",
       [](J& o, Value v) { o.prompt_actions = io::with_home(v.text); }},
      {"resume", "FILE", "Continue from a saved state", [](J& o, Value v) { o.resume = v.path(); }},
      {"save-state", "FILE", "Write the world after the last frame",
       [](J& o, Value v) { o.save_state = v.path(); }},
      {"save-actions", "FILE",
       "Write the actions used, with any rewards or log-probabilities, as CSV",
       [](J& o, Value v) { o.save_actions = v.path(); }},
      {"dump-attention", "FILE.npy",
       "Write the share of attention that each frame in the KV cache gets",
       [](J& o, Value v) { o.dump_attention = v.path(); }},
  };
  return table;
}

OptionTable<JobOptions> video_options() {
  using J = JobOptions;
  static const std::vector<Option<J>> table = {
      {"frames", "N", "Frames to generate",
       [](J& o, Value v) { o.frames = v.integer(1, kMaxFrames); }},
      {"fps", "R", "Frame rate (default: the config's, else 30)",
       [](J& o, Value v) { o.fps = v.number(io::kMinFps, io::kMaxFps); }},
      {"crf", "Q", "Quality of .mp4 (default 18) and .webm (24); lower is better",
       [](J& o, Value v) { o.crf = v.integer(0, io::kMaxCrf); }},
      {"scale", "K", "Enlarge pictures K times (default: to about 512 pixels)",
       [](J& o, Value v) { o.scale = v.integer(1, io::kMaxScale); }},
  };
  return table;
}

}  // namespace worldgen::apps
