#include "apps/eval/eval.h"

#include <fmt/format.h>

#include <list>

#include "apps/eval/entrants.h"
#include "apps/eval/plot.h"
#include "apps/eval/results.h"
#include "apps/eval/scorer.h"
#include "core/base/error.h"
#include "io/base/text.h"
#include "io/output/still_codec.h"

namespace worldgen::apps {
namespace {

void check_figures(const EvalOptions& options, const Entrants& entrants, const ClipSet& clips) {
  PathClaims claims;
  clips.claim_files(claims);
  for (const Entrant& entrant : entrants.models) claims.read(*entrant.model);
  if (entrants.reference) claims.read(*entrants.reference->model);
  if (options.plot) claims.write(*options.plot, "--plot", "the plot");
  if (options.strip) claims.write(*options.strip, "--strip", "the strip");
  claims.check();
  for (const auto& path : {options.plot, options.strip}) {
    if (path) const io::AtomicFile probe(*path);
  }
}

std::string png_of(const io::Canvas& canvas) {
  return io::StillEncoder(canvas.shape()).encode(canvas.pixels());
}

// Both are on the disk before either replaces an earlier file.
void write_figures(const EvalOptions& options, std::span<const ModelScores> scores,
                   const std::optional<Strip>& strip) {
  defer_stop_signals();
  std::list<io::AtomicFile> files;
  if (options.plot) {
    const io::Drawing plot = plot_scores(scores);
    const bool is_svg = io::lower_case(options.plot->extension().string()) == ".svg";
    files.emplace_back(*options.plot).write(is_svg ? to_svg(plot) : png_of(rasterize(plot)));
  }
  if (strip) files.emplace_back(*options.strip).write(png_of(strip->canvas()));
  for (io::AtomicFile& file : files) file.sync();
  for (io::AtomicFile& file : files) file.commit();
}

Json describe(const Entrant& entrant, const Runtime& runtime) {
  const HostModel& model = *entrant.model;
  const Sampling& sampling = entrant.world.sampling;
  return {{"config", model.config().path.string()},
          {"weights", model.weights_path().value_or("").string()},
          {"device", runtime.device().id},
          {"dtype", runtime.device().dtype},
          {"attention", runtime.device().attention},
          {"height", model.frame_shape().height},
          {"width", model.frame_shape().width},
          {"steps", sampling.steps},
          {"cfg", sampling.guidance},
          {"commit", commit_name(sampling.commit)}};
}

class Evaluation {
 public:
  explicit Evaluation(const EvalOptions& options)
      : options_(options),
        entrants_(options),
        clips_(options.data, options.clips, entrants_.models.front().model->frame_shape()) {
    std::vector<std::string> names;
    for (const Entrant& entrant : entrants_.models) {
      shuffles_.emplace_back(clips_, *entrant.model);
      names.push_back(entrant.name);
    }
    check_figures(options, entrants_, clips_);
    if (options.strip) strip_.emplace(clips_, names, entrants_.models.front().model->frame_shape());
  }

  void run() {
    for (size_t index = 0; index < entrants_.models.size(); ++index) score(index);
    clips_.check_unchanged();
    if (entrants_.reference) entrants_.reference->model->check_unchanged();
    // First, so that a full disk does not cost the scores.
    print_result(options_.console.json ? summary() : scores_text(scores_, clips_.size()));
    write_figures(options_, scores_, strip_);
  }

 private:
  // One model is on the device at a time, beside the reference.
  void score(size_t index) {
    const Entrant& entrant = entrants_.models[index];
    Runtime& runtime = runtime_.emplace(*entrant.model, options_.device);
    runtime.expect_no_pauses();
    if (index == 0) note(options_.console, runtime.describe_choice());
    std::optional<Contestant> reference;
    if (const std::optional<Entrant>& given = entrants_.reference) {
      if (!reference_runtime_) {
        reference_runtime_.emplace(*given->model,
                                   DeviceOptions{runtime.device().id, {}, options_.device.threads});
      }
      reference.emplace(Contestant{given->name, *reference_runtime_, given->world});
    }
    if (strip_) strip_->select_model(static_cast<int>(index));
    const ModelScores& scores =
        scores_.emplace_back(score_model({options_,
                                          clips_,
                                          shuffles_[index],
                                          {entrant.name, runtime, entrant.world},
                                          reference ? &*reference : nullptr,
                                          strip_ ? &*strip_ : nullptr}));
    entrant.model->check_unchanged();
    if (takes_actions(*entrant.model) && scores.clips_with_other_actions == 0) {
      warn(
          fmt::format("{}: no clip could be given other actions than its own, so nothing shows "
                      "whether it obeys them",
                      entrant.name));
    }
    Json json = {{"name", entrant.name}};
    json.update(describe(entrant, runtime));
    json.update(scores_json(scores));
    models_json_.push_back(std::move(json));
  }

  std::string summary() const {
    Json json = {{"clips", clips_.size()},
                 {"context", options_.clips.context},
                 {"horizon", options_.clips.horizon},
                 {"seed", entrants_.models.front().world.seed},
                 {"models", models_json_},
                 {"copy_last", curves_json(scores_.front().copy_last)}};
    if (entrants_.reference) {
      json["reference"] = describe(*entrants_.reference, *reference_runtime_);
      json["reference"].update(curves_json(scores_.front().reference));
    }
    json.update({{"seconds", clock_.seconds()}, {"peak_memory_bytes", peak_resident_bytes()}});
    return summary_line(*runtime_, json);
  }

  const EvalOptions& options_;
  Stopwatch clock_;
  Entrants entrants_;
  ClipSet clips_;
  std::vector<ActionShuffle> shuffles_;  // for each model
  std::optional<Strip> strip_;
  std::optional<Runtime> runtime_, reference_runtime_;
  std::vector<ModelScores> scores_;
  Json models_json_;
};

}  // namespace

void run_eval(const EvalOptions& options) {
  if (options.data.empty()) {
    throw InputError("--data is missing; give .npz episodes, an array or videos to score against");
  }
  raise_open_file_limit();  // each file of weights is held open
  Evaluation(options).run();
}

}  // namespace worldgen::apps
