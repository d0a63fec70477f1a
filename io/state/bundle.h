#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/program/model.h"
#include "io/models/config.h"

namespace worldgen::io {

struct SamplingChange {
  int64_t step = 0;  // it is made before this step
  Sampling sampling;
};

struct TextChange {
  int64_t at = 0;  // it is made before the first step that starts at or after this frame
  std::string text;
};

// All that a rollout's frames follow from, apart from the model. docs/files.md has the format.
struct Bundle {
  std::string fingerprint, model;  // LoadedModel::fingerprint() and describe_model()
  std::string device;              // in words, for messages
  std::optional<int> window;
  ModelChoices choices;
  uint64_t seed = 0;
  std::vector<TextChange> texts;         // of a model that takes text; the first is the new world's
  std::string picture;                   // a PNG file to start from, or empty
  std::vector<SamplingChange> sampling;  // in order; the first is the new world's
  // It began after a clip or a saved state, which are too large to hold, so a replay needs them.
  bool after_prompt = false, after_state = false;
  std::string actions;  // a script
  int64_t frames = 0;
  double fps = 30;
  uint64_t checksum = 0;  // of the frames
};

// The checksum of the frames before, which starts at 0, and one more frame.
uint64_t extend_checksum(uint64_t checksum, std::span<const uint8_t> pixels);

// A zip file. Equal bundles give equal bytes.
std::string bundle_bytes(const Bundle& bundle);
// Throws InputError for a damaged file or a newer version.
Bundle read_bundle(const std::filesystem::path& path);

}  // namespace worldgen::io
