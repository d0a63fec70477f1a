#include "apps/model_setup.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <string>

#include "apps/build_info.h"
#include "apps/console.h"
#include "core/cpu/cpu_backend.h"
#include "core/error.h"
#include "gpu/loader.h"
#include "io/input/checkpoint.h"

namespace worldgen::apps {
namespace {

namespace fs = std::filesystem;

// Beside the program first, so that a checkout still works after being moved or copied.
fs::path bundled_config() {
  const fs::path folder = program_folder();
  for (const fs::path& root :
       {folder / kSourceFromProgram, folder / "..", folder / "../..", fs::path(kSourceFolder)}) {
    std::error_code error;
    fs::path config = fs::canonical(root / "configs/pong.yaml", error);
    if (!error) return config;
  }
  throw InputError("the bundled configs/pong.yaml is not near the program; give --config FILE");
}

std::unique_ptr<Backend> gpu_backend(const Program& program, const std::string& device,
                                     int local_rank, gpu::Precision precision) {
  const size_t colon = device.find(':');
  if (colon != std::string::npos) {
    return gpu::make_backend(program, std::stoi(device.substr(colon + 1)), precision);
  }
  return gpu::make_backend(program, local_rank == 0 ? 0 : local_rank % gpu::device_count(),
                           precision);
}

void check_dtype(const std::string& device, const std::optional<std::string>& dtype) {
  if (!dtype) return;
  if (dtype == "fp32" ? device.starts_with("cuda") : device == "cpu") {
    throw InputError(fmt::format("--dtype {}: {} lacks it; the CPU has fp32, and a GPU bf16 or fp8",
                                 *dtype, device));
  }
}

}  // namespace

io::Config load_config(const ModelOptions& options) {
  std::error_code error;
  if (options.config && fs::is_regular_file(*options.config, error) &&
      io::looks_like_checkpoint(*options.config)) {
    throw InputError(
        fmt::format("{}: is not a config; give weights with --weights, or a state with --resume",
                    options.config->string()));
  }
  io::Config config = io::read_config(options.config ? *options.config : bundled_config());
  for (const std::string& warning : config.warnings) warn(warning);
  return config;
}

io::LoadedModel load_model(const io::Config& config, const ModelOptions& options) {
  io::LoadedModel model(config, {.weights = options.weights, .window = options.window});
  for (const std::string& warning : model.warnings()) warn(warning);
  return model;
}

Sampling choose_sampling(const SamplingOptions& options, const io::SamplingSection& config) {
  Sampling sampling;
  sampling.steps = options.steps.value_or(config.steps.value_or(sampling.steps));
  sampling.guidance = options.guidance.value_or(config.guidance.value_or(sampling.guidance));
  sampling.commit = options.commit.value_or(config.commit.value_or(default_commit(sampling.steps)));
  return sampling;
}

std::unique_ptr<Engine> make_engine(const io::LoadedModel& model, const DeviceOptions& options,
                                    const ConsoleOptions& console, int local_rank) {
  const std::string device = options.device.value_or("auto");
  check_dtype(device, options.dtype);
  const Program& program = model.model()->program();

  std::unique_ptr<Backend> backend;
  std::string reason;
  if (device == "auto" && options.dtype == "fp32") {
    reason = "; only the CPU has fp32";
  } else if (device != "cpu") {
    try {
      backend = gpu_backend(program, device, local_rank,
                            options.dtype == "fp8" ? gpu::Precision::kFp8 : gpu::Precision::kBf16);
    } catch (const gpu::Unavailable& error) {
      if (device != "auto") throw InputError(fmt::format("--device {}: {}", device, error.what()));
      if (options.dtype) {
        throw InputError(fmt::format("--dtype {} needs a GPU: {}", *options.dtype, error.what()));
      }
      reason = fmt::format("; no usable GPU: {}", error.what());
    }
  }
  if (!backend) backend = cpu::make_backend(program, options.threads.value_or(0));

  const DeviceInfo info = backend->device();
  note(console, fmt::format("using {} ({}, {}){}", info.id, info.name, info.dtype, reason));
  return std::make_unique<Engine>(model.model(), std::move(backend));
}

bool is_cpu(const DeviceInfo& device) { return device.id == "cpu"; }

size_t worlds_that_fit(const Engine& engine, bool guided) {
  const MemoryUse memory = engine.memory();
  const size_t per_world = (guided ? 2 : 1) * (memory.per_cache + memory.per_lane_scratch);
  return memory.available / 10 * 8 / std::max<size_t>(per_world, 1);
}

JsonObject describe_run(const Engine& engine) {
  const DeviceInfo device = engine.device();
  return JsonObject()
      .add("version", kVersion)
      .add("git_commit", kCommit)
      .add("device", device.id)
      .add("device_name", device.name)
      .add("dtype", device.dtype);
}

}  // namespace worldgen::apps
