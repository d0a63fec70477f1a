#include "core/toy_wm/rotation.h"

#include <fmt/format.h>

#include <cmath>

#include "core/error.h"

namespace worldgen::toy_wm {
namespace {

// Whether the tables are these sinusoids, up to storage in bf16 and angles computed in fp32.
bool follows(const Rotation& rotation, const std::vector<double>& frequencies) {
  const size_t width = 2 * frequencies.size();
  for (size_t i = 0; i < rotation.sin.size(); ++i) {
    const size_t position = i / width;
    const double angle = static_cast<double>(position) * frequencies[i % width / 2];
    constexpr double kTolerance = 0x1p-8;
    if (std::abs(rotation.sin[i] - std::sin(angle)) > kTolerance ||
        std::abs(rotation.cos[i] - std::cos(angle)) > kTolerance) {
      return false;
    }
  }
  return true;
}

// A head is a run for each axis, then an unrotated rest.
void read_video_tables(const Variant& variant, const TensorMap& weights, size_t head_size,
                       Rotation& rotation) {
  size_t start = 0;
  for (const auto& [axis, rows, width] : variant.axes) {
    const auto run = static_cast<size_t>(width);
    if (run % 2 != 0 || start + run > head_size) {
      throw InputError(fmt::format(
          "rope_seq.sins_{} is {} wide; the x, y and t tables must be even and fit a head of {}",
          axis, run, head_size));
    }
    const Tensor& sins = weights.at(fmt::format("rope_seq.sins_{}", axis));
    const Tensor& coss = weights.at(fmt::format("rope_seq.coss_{}", axis));
    const std::vector<float> positions = weights.at(fmt::format("rope_seq.pos_{}", axis)).floats();
    for (size_t token = 0; token < rotation.sin.size() / head_size; ++token) {
      // The trainer indexes with these, so a negative one counts from the end.
      const float position = positions[token];
      if (position < static_cast<float>(-rows) || position >= static_cast<float>(rows)) {
        throw InputError(fmt::format("rope_seq.pos_{}[{}] is {}, but its table has {} rows", axis,
                                     token, position, rows));
      }
      const auto row = static_cast<size_t>((static_cast<int64_t>(position) + rows) % rows);
      sins.read_floats(row * run, std::span(rotation.sin).subspan(token * head_size + start, run));
      coss.read_floats(row * run, std::span(rotation.cos).subspan(token * head_size + start, run));
    }
    start += run;
  }
}

}  // namespace

std::vector<double> sinusoid_frequencies(int width, double base) {
  std::vector<double> frequencies;
  for (int i = 0; i < width; i += 2) frequencies.push_back(std::pow(base, -1.0 * i / width));
  return frequencies;
}

bool norms_before_rotation(const Spec& spec) {
  return spec.generation == Generation::kDit || spec.ln_first;
}

Rotation read_rotation(const Spec& spec, const Variant& variant, const TensorMap& weights,
                       int window) {
  const auto head_size = static_cast<size_t>(spec.head_size());
  const size_t frame_size = static_cast<size_t>(spec.tokens()) * head_size;
  Rotation rotation;
  rotation.sin.assign(static_cast<size_t>(spec.n_window) * frame_size, 0);
  rotation.cos.assign(rotation.sin.size(), 1);
  if (spec.rope_type == RopeType::kVid) {
    read_video_tables(variant, weights, head_size, rotation);
  } else {
    weights.at("rope_seq.sins").read_floats(0, rotation.sin);
    weights.at("rope_seq.coss").read_floats(0, rotation.cos);
  }
  // Judged on the whole table, so that a shorter window cannot change the form of saved keys.
  if (spec.rope_type == RopeType::kRope && norms_before_rotation(spec)) {
    std::vector<double> frequencies = sinusoid_frequencies(spec.head_size(), spec.rope_base);
    if (follows(rotation, frequencies)) rotation.frequencies = std::move(frequencies);
  }
  rotation.sin.resize(static_cast<size_t>(window) * frame_size);
  rotation.cos.resize(rotation.sin.size());
  return rotation;
}

}  // namespace worldgen::toy_wm
