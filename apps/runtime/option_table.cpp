#include "apps/runtime/option_table.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <boost/algorithm/string/split.hpp>
#include <charconv>
#include <limits>
#include <optional>

#include "apps/runtime/bundled.h"
#include "core/base/error.h"
#include "core/models/policy/spec.h"
#include "io/base/document.h"
#include "io/base/file.h"
#include "io/base/limits.h"
#include "io/base/text.h"

namespace worldgen::apps {
namespace {

using Value = const OptionValue&;

template <typename T>
std::optional<T> parse(std::string_view text) {
  text = io::trim(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::string device_name(Value value) {
  constexpr std::string_view kNumbered = "cuda:";
  std::string name = io::lower_case(value.text);
  if (name.starts_with(kNumbered)) {
    const std::optional<uint8_t> card = parse<uint8_t>(name.substr(kNumbered.size()));
    if (card) return fmt::format("{}{}", kNumbered, *card);
  } else if (name == "auto" || name == "cpu" || name == "cuda") {
    return name;
  }
  value.expected("auto, cpu, cuda or cuda:N");
}

io::PromptOptions::Range frame_range(Value value) {
  const std::string_view text = io::trim(value.text);
  if (const size_t colon = text.find(':'); colon != std::string_view::npos) {
    const std::optional<int64_t> first = colon == 0 ? 0 : parse<int64_t>(text.substr(0, colon));
    const std::optional<int64_t> end = parse<int64_t>(text.substr(colon + 1));
    if (first && *first >= 0 && (end > first || colon + 1 == text.size())) return {*first, end};
  }
  value.expected("A:B, A: or :B, for the frames from A up to but not including B");
}

double frame_rate(Value value) {
  if (io::folded_key(value.text) == "model") return io::PromptOptions::kModelFps;
  const std::optional<double> rate = parse<double>(value.text);
  if (rate && *rate >= io::kMinFps && *rate <= io::kMaxFps) return *rate;
  value.expected(fmt::format("model, or a number from {} to {}", io::kMinFps, io::kMaxFps));
}

// The library's options have one value each, so several folders may lie between colons.
void add_model_dirs(ModelOptions& options, Value value) {
  std::error_code ignored;
  std::vector<std::string> names = {value.text};
  if (!is_directory(value.path(), ignored))
    boost::split(names, value.text, [](char letter) { return letter == ':'; });
  for (const std::string& name : names) {
    const OptionValue folder = {name, value.place, value.folder};
    if (!is_directory(folder.path(), ignored)) folder.expected("a folder that exists");
    options.model_dirs.push_back(folder.path());
  }
}

}  // namespace

void OptionValue::expected(std::string_view what) const {
  throw InputError(fmt::format("{}: expected {}, found {}", place, what, io::quote(text)));
}

int OptionValue::integer(int min, int max) const {
  const std::optional<int> value = parse<int>(text);
  if (value && *value >= min && *value <= max) return *value;
  expected(fmt::format("a whole number from {} to {}", min, max));
}

uint64_t OptionValue::unsigned_integer() const {
  if (const std::optional<uint64_t> value = parse<uint64_t>(text)) return *value;
  expected(fmt::format("a whole number from 0 to {}", std::numeric_limits<uint64_t>::max()));
}

double OptionValue::number(double min, double max) const {
  const std::optional<double> value = parse<double>(text);
  if (value && *value >= min && *value <= max) return *value;
  expected(fmt::format("a number from {} to {}", min, max));
}

std::string OptionValue::word(std::initializer_list<std::string_view> choices) const {
  for (const std::string_view choice : choices) {
    if (io::folded_key(choice) == io::folded_key(text)) return std::string(choice);
  }
  expected(fmt::format("{}", fmt::join(choices, " or ")));
}

std::filesystem::path OptionValue::path() const {
  if (text.empty() || text.find('\0') != std::string::npos) expected("a path");
  return text == "-" ? std::filesystem::path(text) : folder / io::with_home(text);
}

OptionTable<ModelOptions> model_options() {
  using M = ModelOptions;
  static const std::vector<Option<M>> table = {
      {"config", "FILE",
       "A name from worldgen models, a YAML file, a folder or OWNER/REPO (default: pong)",
       [](M& o, Value v) { o.config = find_config(v.text, v.path()); }},
      {"weights", "PATH", "A checkpoint or run folder, in place of the config's",
       [](M& o, Value v) { o.weights = v.path(); }},
      {"weights-key", "NAME", "Which of the checkpoint's state dicts to use, such as ema",
       [](M& o, Value v) { o.weights_key = v.text; }},
      {"model-dir", "DIR", "A folder with some of the model's files; may be repeated",
       add_model_dirs},
      {"size", "WxH", "Of Wan's or Matrix-Game's frames, in multiples of 16",
       [](M& o, Value v) {
         o.choices.size = io::parse_size(v.text);
         if (!o.choices.size) v.expected(io::kSizeForm);
       }},
      {"decoder", "KIND", "Of those models: full (their VAE, the default) or tiny",
       [](M& o, Value v) {
         o.choices.tiny_decoder = v.word({"full", "tiny"}) == "tiny";
       }},
      {"window", "W", "Fewer frames in the KV cache than the model's, for speed",
       [](M& o, Value v) { o.window = v.integer(1, 1'000'000); }},
  };
  return table;
}

OptionTable<DeviceOptions> device_options() {
  using D = DeviceOptions;
  static const std::vector<Option<D>> table = {
      {"device", "NAME", "auto (a GPU if there is one), cpu, cuda or cuda:N",
       [](D& o, Value v) { o.device = device_name(v); }},
      {"threads", "N", "Threads for rendering on the CPU (default: one a core)",
       [](D& o, Value v) { o.threads = v.integer(1, 1024); }},
      {"dtype", "TYPE", "fp32 (CPU), bf16 or fp8 (GPU)",
       [](D& o, Value v) {
         o.dtype = v.word({"fp32", "bf16", "fp8"});
       }},
      {"attention", "TYPE", "bf16 (default) or fp8, for attention and the KV cache on a GPU",
       [](D& o, Value v) {
         o.attention = v.word({"bf16", "fp8"});
       }},
  };
  return table;
}

OptionTable<SamplingOptions> sampling_options() {
  using S = SamplingOptions;
  static const std::vector<Option<S>> table = {
      {"steps", "K", "Denoising steps (default 4)",
       [](S& o, Value v) { o.steps = v.integer(1, kMaxSteps); }},
      {"cfg", "G", "Guidance (default 1, which is none)",
       [](S& o, Value v) {
         o.guidance = static_cast<float>(v.number(-io::kMaxGuidance, io::kMaxGuidance));
       }},
      {"commit", "MODE",
       "Which pass fills the KV cache: last-step or clean (default with one step)",
       [](S& o, Value v) {
         o.commit = v.word({"last-step", "clean"}) == "clean" ? Commit::kClean : Commit::kLastStep;
       }},
  };
  return table;
}

OptionTable<WorldOptions> seed_options() {
  static const std::vector<Option<WorldOptions>> table = {
      {"seed", "S", "Seed of the noise (default 0)",
       [](WorldOptions& o, Value v) { o.seed = v.unsigned_integer(); }},
  };
  return table;
}

OptionTable<WorldOptions> pilot_options() {
  using W = WorldOptions;
  static const std::vector<Option<W>> table = {
      {"pilot", "CONFIG", "A policy that chooses the actions, or the bundled pong-pilot",
       [](W& o, Value v) { o.pilot = find_config(v.text, v.path()); }},
      {"temperature", "T", "Of the pilot's choices; 0 is greedy (default: its config's, else 0)",
       [](W& o, Value v) { o.temperature = static_cast<float>(v.number(0, kMaxTemperature)); }},
  };
  return table;
}

OptionTable<io::PromptOptions> prompt_options() {
  using P = io::PromptOptions;
  static const std::vector<Option<P>> table = {
      {"prompt-range", "A:B", "Use the prompt's frames from A up to but not including B",
       [](P& o, Value v) { o.range = frame_range(v); }},
      {"prompt-fps", "R|model", "Resample the prompt by its timestamps (default: every frame)",
       [](P& o, Value v) { o.fps = frame_rate(v); }},
      {"fit", "MODE", "For a prompt of another shape: stretch (default), crop or pad",
       [](P& o, Value v) {
         const std::string mode = v.word({"stretch", "crop", "pad"});
         o.fit = mode == "crop"  ? io::Fit::kCrop
                 : mode == "pad" ? io::Fit::kPad
                                 : io::Fit::kStretch;
       }},
  };
  return table;
}

void OptionReader::refuse_the_rest(std::string_view owner) const {
  if (unread_.empty()) return;
  throw InputError(fmt::format("{} has no option {}; it has {}", owner,
                               io::quote(unread_.begin()->first), fmt::join(known_, ", ")));
}

std::string_view commit_name(Commit commit) {
  return io::kCommitNames.at(static_cast<size_t>(commit));
}

}  // namespace worldgen::apps
