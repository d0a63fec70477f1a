#include <algorithm>

#include "apps/eval/eval.h"
#include "io/base/text.h"

namespace worldgen::apps {
namespace {

using E = EvalOptions;
using Value = const OptionValue&;

constexpr int kMaxClipFrames = 10'000, kMaxCount = 1'000'000'000;

// As the other commands read the option with this name.
template <typename Options>
Options read_as(OptionTable<Options> table, std::string_view name, Value value,
                Options options = {}) {
  std::ranges::find(table, name, &Option<Options>::name)->set(options, value);
  return options;
}

std::filesystem::path config_path(Value value) {
  return read_as(model_options(), "config", value).config.value();
}

std::filesystem::path figure_path(Value value, bool may_be_svg) {
  const std::string extension = io::lower_case(value.path().extension().string());
  if (extension == ".png" || (may_be_svg && extension == ".svg")) return value.path();
  value.expected(may_be_svg ? "a name that ends in .png or .svg" : "a name that ends in .png");
}

}  // namespace

OptionTable<EvalOptions> eval_options() {
  static const std::vector<Option<E>> table = {
      {"data", "PATH", "A .npz episode, .npy array or video, or a folder of them; may be repeated",
       [](E& o, Value v) { o.data.push_back(v.path()); }},
      {"context", "N", "True frames that the model is given (default 3)",
       [](E& o, Value v) { o.clips.context = v.integer(1, kMaxClipFrames); }},
      {"horizon", "N", "Frames that it generates, each of which is scored (default 8)",
       [](E& o, Value v) { o.clips.horizon = v.integer(1, kMaxClipFrames); }},
      {"stride", "N", "Frames from one clip's start to the next (default: context + horizon)",
       [](E& o, Value v) { o.clips.stride = v.integer(1, kMaxCount); }},
      {"clips", "N", "Score at most this many clips, spread evenly (default: all)",
       [](E& o, Value v) { o.clips.most = v.integer(1, kMaxCount); }},
      {"fit", "MODE", "For footage of another shape: stretch (default), crop or pad",
       [](E& o, Value v) { o.fit = read_as(prompt_options(), "fit", v).fit; }},
      {"text", "TEXT", "What the footage shows, for a Wan model",
       [](E& o, Value v) { o.text = v.text; }},
      {"seed", "S", "Of the first clip's noise; each later clip adds one (default 0)",
       [](E& o, Value v) { o.world.seed = v.unsigned_integer(); }},
      {"batch", "B", "Most clips at once (default: memory decides)",
       [](E& o, Value v) { o.batch = v.integer(1, kMaxWorlds); }},
      {"plot", "FILE", "Draw the curves, as .png or .svg",
       [](E& o, Value v) { o.plot = figure_path(v, true); }},
      {"strip", "FILE.png", "Draw true frames above generated ones",
       [](E& o, Value v) { o.strip = figure_path(v, false); }},
  };
  return table;
}

OptionTable<EvalOptions> eval_model_options() {
  static const std::vector<Option<E>> table = [] {
    std::vector<Option<E>> options = {
        {"config", "FILE", "A model to score (default: pong); may be repeated",
         [](E& o, Value v) { o.configs.push_back(config_path(v)); }},
        {"weights", "PATH", "One for each --config, or several for a single one",
         [](E& o, Value v) {
           o.weights.push_back(read_as(model_options(), "weights", v).weights.value());
         }},
        {"reference", "CONFIG", "Also compare each step with this model's, as for int4 or fp8",
         [](E& o, Value v) { o.reference = config_path(v); }},
    };
    const auto set_for_all = [](E& o, Value v) {  // its place is its flag
      o.model = read_as(model_options(), std::string_view(v.place).substr(2), v, o.model);
    };
    for (const Option<ModelOptions>& shared : model_options()) {
      if (shared.name == "config" || shared.name == "weights") continue;
      options.push_back({shared.name, shared.placeholder, shared.help, set_for_all});
    }
    return options;
  }();
  return table;
}

}  // namespace worldgen::apps
