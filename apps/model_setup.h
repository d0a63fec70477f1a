#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "apps/json.h"
#include "apps/options.h"
#include "core/engine.h"
#include "io/input/config.h"
#include "io/input/model_loader.h"

namespace worldgen::apps {

// The given config or the bundled one. Prints its warnings.
io::Config load_config(const ModelOptions& options);
io::LoadedModel load_model(const io::Config& config, const ModelOptions& options);

// A flag beats the config, which beats the default.
Sampling choose_sampling(const SamplingOptions& options, const io::SamplingSection& config);

// Chooses the device and says which. Without a card's number, `local_rank` picks among the cards.
// Throws InputError if the device or type asked for is not there.
std::unique_ptr<Engine> make_engine(const io::LoadedModel& model, const DeviceOptions& options,
                                    const ConsoleOptions& console, int local_rank = 0);

bool is_cpu(const DeviceInfo& device);
std::string describe_device(const DeviceInfo& device);  // "cpu (NAME, fp32)"
// How many more worlds the device's free memory holds, with a margin.
size_t worlds_that_fit(const Engine& engine, bool guided);

// The fields that every command's --json starts with.
JsonObject describe_run(const Engine& engine);

}  // namespace worldgen::apps
