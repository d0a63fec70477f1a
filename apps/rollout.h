#pragma once

#include <cstdint>
#include <filesystem>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "apps/job.h"
#include "core/engine.h"
#include "io/input/npy.h"
#include "io/input/state_file.h"

namespace worldgen::apps {

// The last few states read, as many jobs tend to branch from each.
class StateCache {
 public:
  explicit StateCache(io::LoadedModel model) : model_(std::move(model)) {}

  // Valid until the next call.
  const WorldState& get(const std::filesystem::path& path);

 private:
  io::LoadedModel model_;
  std::list<std::pair<std::filesystem::path, WorldState>> recent_;  // newest first
};

// A job's world, from its start to its last frame.
class Rollout {
 public:
  // Resumes and prompts. A pending signal cuts the prompt short.
  Rollout(Engine& engine, const Job& job, StateCache& states);

  // Valid until the next call.
  StepRequest request(int64_t frame);
  io::SavedState save() const { return {world_.save(), job_.commit_is_default}; }

 private:
  void prompt(Engine& engine, const std::filesystem::path& path);

  const Job& job_;
  World world_;
  std::optional<io::NpyFile> noise_file_;
  std::vector<float> noise_;
};

bool all_finite(std::span<const float> values);

}  // namespace worldgen::apps
