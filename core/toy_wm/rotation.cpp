#include "core/toy_wm/rotation.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <numeric>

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

int rotated_width(const Spec& spec) {
  if (spec.rope_type == RopeType::kAlibi) return 0;
  return spec.rope_dim > 0 ? spec.rope_dim : spec.head_size();
}

void compute_tables(const std::vector<double>& frequencies, Rotation& rotation) {
  const size_t width = 2 * frequencies.size();
  for (size_t i = 0; i < rotation.sin.size(); ++i) {
    const size_t position = i / width;
    const double angle = static_cast<double>(position) * frequencies[i % width / 2];
    rotation.sin[i] = static_cast<float>(std::sin(angle));
    rotation.cos[i] = static_cast<float>(std::cos(angle));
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

std::vector<size_t> head_order(const Spec& spec) {
  std::vector<size_t> order(static_cast<size_t>(spec.head_size()));
  std::iota(order.begin(), order.end(), 0);
  if (spec.rope_type != RopeType::kNeox) return order;
  const auto width = static_cast<size_t>(rotated_width(spec));
  for (size_t i = 0; i < width; ++i) order[i] = i / 2 + i % 2 * (width / 2);
  return order;
}

// A geometric series for the largest power of two; the other heads take the steps between.
std::vector<float> alibi_slopes(int heads) {
  const auto whole = static_cast<int>(std::bit_floor(static_cast<unsigned>(heads)));
  std::vector<float> slopes;
  for (int head = 0; head < heads; ++head) {
    const double steps = head < whole ? head + 1 : head - whole + 0.5;
    slopes.push_back(static_cast<float>(std::exp2(-8 * steps / whole)));
  }
  return slopes;
}

Rotation read_rotation(const Spec& spec, const Variant& variant, const TensorMap& weights,
                       int window) {
  const auto head_size = static_cast<size_t>(spec.head_size());
  const size_t frame_size = static_cast<size_t>(spec.tokens()) * head_size;
  Rotation rotation;
  rotation.sin.assign(static_cast<size_t>(spec.n_window) * frame_size, 0);
  rotation.cos.assign(rotation.sin.size(), 1);
  std::vector<double> frequencies = sinusoid_frequencies(rotated_width(spec), spec.rope_base);
  frequencies.resize(head_size / 2);
  if (!spec.stores_rotation()) {
    compute_tables(frequencies, rotation);
  } else if (spec.rope_type == RopeType::kVid) {
    read_video_tables(variant, weights, head_size, rotation);
  } else {
    weights.at("rope_seq.sins").read_floats(0, rotation.sin);
    weights.at("rope_seq.coss").read_floats(0, rotation.cos);
  }
  // A sink stays in place while other frames move, so its distance from them is not the true one.
  const bool by_distance = spec.rope_type != RopeType::kLearn && spec.rope_type != RopeType::kVid &&
                           spec.sink_frames == 0 && norms_before_rotation(spec);
  // Judged on the whole table, so that a shorter window cannot change the form of saved keys.
  if (by_distance && follows(rotation, frequencies)) rotation.frequencies = std::move(frequencies);
  rotation.sin.resize(static_cast<size_t>(window) * frame_size);
  rotation.cos.resize(rotation.sin.size());
  return rotation;
}

}  // namespace worldgen::toy_wm
