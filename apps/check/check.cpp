#include "apps/check/check.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "apps/check/report.h"
#include "apps/runtime/runtime.h"
#include "apps/terminal/json.h"
#include "core/base/error.h"
#include "gpu/loader.h"
#include "io/base/text.h"

namespace worldgen::apps {
namespace {

// The second reads the KV cache that the first wrote. Later ones drift apart even when all is well.
constexpr int kSteps = 2;
// About three times the largest differences of frames that the families' pages give.
constexpr double kBf16Tolerance = 0.05, kFp8Tolerance = 0.25;

using Steps = std::vector<std::vector<float>>;  // the frames of each

// Lines are printed as they come, so that a crash leaves them. JSON is printed at the end.
class Findings {
 public:
  explicit Findings(bool as_json) : as_json_(as_json) {}

  void add(const std::string& key, const std::string& text) { add(key, text, text); }
  void add(const std::string& key, const std::string& text, const Json& value) {
    json_[key] = value;
    if (!as_json_) print_result(fmt::format("{:12}{}", key, io::printable(text)));
  }
  void finish() const {
    if (as_json_) print_result(json_line(json_));
  }

 private:
  bool as_json_;
  Json json_;
};

Steps roll_out(Runtime& runtime, const WorldSettings& world, const CheckOptions& options) {
  note(options.console, "running on " + runtime.describe_device());
  const HostModel& model = runtime.model();
  const JobOptions& job = options.job;
  Rollout rollout(runtime, world);
  if (!job.texts.empty()) rollout.set_text(job.texts.back());
  if (job.prompt) {
    rollout.prompt(*model.open_prompt(*job.prompt, job.prompt_options), {});
  } else {
    rollout.make_up_picture();
  }
  Steps steps;
  for (int64_t frames = 0; job.frames ? frames < *job.frames : steps.size() < kSteps;) {
    const RolloutStep step = {.rollout = &rollout,
                              .action = model.default_actions().at(steps.size()),
                              .with_values = true};
    runtime.step({&step, 1});
    std::vector<float>& values = steps.emplace_back();
    while (const std::optional<Rollout::Frame> frame = rollout.take_frame())
      values.insert(values.end(), frame->values.begin(), frame->values.end());
    frames += rollout.frame_count();
  }
  return steps;
}

// ‖actual − expected‖ / ‖expected‖, which is not finite unless both are.
double difference(std::span<const float> actual, std::span<const float> expected) {
  double error = 0, norm = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(double{actual[i]} - expected[i], 2);
    norm += std::pow(double{expected[i]}, 2);
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

void describe(const HostModel& model, Findings& findings) {
  findings.add("model", io::describe_model(model.config()));
  if (!model.weights_path()) return findings.add("weights", "random");
  findings.add(
      "weights",
      fmt::format("{}: {}, none missing, surplus or misshapen", model.weights_path()->string(),
                  counted(std::ssize(model.weights()), "tensor")),
      model.weights_path()->string());
}

std::optional<std::string> why_no_gpu() {
  try {
    gpu::device_count();
    return std::nullopt;
  } catch (const gpu::Unavailable& error) {
    return error.what();
  }
}

void compare(const CheckOptions& options, Findings& findings) {
  HostModel model(options.model, warn);
  describe(model, findings);
  const WorldSettings world = resolve_world(options.job.world, model);
  for (const std::string& text : options.job.texts) model.tokenize(text);
  if (options.job.prompt) model.open_prompt(*options.job.prompt, options.job.prompt_options);

  DeviceOptions tested = options.device;
  if (tested.device.value_or("auto") == "auto") tested.device = "cuda";
  if (const auto reason = tested.device == "cpu" ? std::nullopt : why_no_gpu()) {
    throw std::runtime_error("could not compare a GPU with the CPU: " + *reason);
  }
  // One after the other, so that they are never in memory together.
  const auto run_on = [&](const DeviceOptions& device, const char* key) {
    Runtime runtime(model, device);
    findings.add(key, runtime.describe_device());
    return roll_out(runtime, world, options);
  };
  const Steps actual = run_on(tested, "tested");
  const Steps expected = run_on({"cpu", std::nullopt, options.device.threads}, "reference");

  const bool has_fp8 = tested.dtype == "fp8" || tested.attention == "fp8";
  const double tolerance = options.tolerance.value_or(has_fp8 ? kFp8Tolerance : kBf16Tolerance);
  std::vector<double> differences(expected.size());
  std::ranges::transform(actual, expected, differences.begin(), difference);
  findings.add("difference",
               fmt::format("{:.2g} (one for each step)", fmt::join(differences, ", ")),
               differences);
  findings.add("tolerance", fmt::to_string(tolerance), tolerance);
  if (!std::ranges::all_of(differences, [](double each) { return std::isfinite(each); }))
    throw std::runtime_error("the frames have NaN or infinite values");
  if (const double worst = std::ranges::max(differences); worst > tolerance) {
    throw std::runtime_error(fmt::format(
        "the frames differ from the CPU's by {:.2g}, which is more than {}", worst, tolerance));
  }
  findings.add("result", tested.device == "cpu" ? "the CPU agrees with itself; no GPU was compared"
                                                : "the GPU agrees with the CPU");
}

}  // namespace

void run_check(const CheckOptions& options) {
  Findings findings(options.console.json);
  for (const auto& [key, text] : describe_system()) findings.add(key, text);
  try {
    compare(options, findings);
  } catch (const std::exception&) {
    // The error itself goes to standard error.
    if (options.console.json) findings.add("error", message_of(std::current_exception()));
    findings.add("passed", "no", false);
    findings.finish();
    throw;
  }
  findings.add("passed", "yes", true);
  findings.finish();
}

}  // namespace worldgen::apps
