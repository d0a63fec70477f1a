#include "tests/backend/twin.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace worldgen::test {
namespace {

double silu(double x) { return x / (1 + std::exp(-x)); }

// [rows, inputs] to [rows, outputs]
Values linear(const Dense& dense, const Values& in) {
  const size_t inputs = dense.inputs(), outputs = dense.outputs(), rows = in.size() / inputs;
  const std::vector<float> weight = dense.weight.floats();
  Values out(rows * outputs);
  for (size_t row = 0; row < rows; ++row) {
    const double* x = &in[row * inputs];
    for (size_t i = 0; i < outputs; ++i) {
      out[row * outputs + i] =
          std::transform_reduce(x, x + inputs, &weight[i * inputs], double{dense.bias[i]});
    }
  }
  return out;
}

void standardize(std::span<double> x, NormKind kind, double epsilon) {
  const auto count = static_cast<double>(x.size());
  const double mean = kind == NormKind::kLayer ? std::reduce(x.begin(), x.end()) / count : 0;
  double squares = 0;
  for (const double value : x) squares += (value - mean) * (value - mean);
  for (double& value : x) value = (value - mean) / std::sqrt(squares / count + epsilon);
}

void norm_head(std::span<double> head, const HeadNorm& norm) {
  standardize(head, norm.kind, norm.epsilon);
  for (size_t i = 0; i < head.size(); ++i) head[i] = head[i] * norm.weight[i] + norm.bias[i];
}

Values group_normed(Values image, const std::optional<GroupNorm>& norm) {
  if (!norm) return image;
  const size_t channels = norm->weight.size(), size = channels / norm->groups;
  for (size_t first = 0; first < channels; first += size) {
    const auto place = [&](size_t i) { return i / size * channels + first + i % size; };
    Values group(image.size() / norm->groups);
    for (size_t i = 0; i < group.size(); ++i) group[i] = image[place(i)];
    standardize(group, NormKind::kLayer, norm->epsilon);
    for (size_t i = 0; i < group.size(); ++i) {
      image[place(i)] = group[i] * norm->weight[first + i % size] + norm->bias[first + i % size];
    }
  }
  return image;
}

// A row of (y, x, channel) for each square of `size` pixels, `step` apart, with zeros outside.
Values windows(const Values& image, const BufferShape& shape, int size, int step, int margin) {
  Values rows;
  for (int top = -margin; top + margin < shape.height; top += step) {
    for (int left = -margin; left + margin < shape.width; left += step) {
      for (int i = 0; i < size * size; ++i) {
        const int y = top + i / size, x = left + i % size;
        const bool inside = y >= 0 && y < shape.height && x >= 0 && x < shape.width;
        for (int channel = 0; channel < shape.channels; ++channel) {
          rows.push_back(inside ? image[(y * shape.width + x) * shape.channels + channel] : 0);
        }
      }
    }
  }
  return rows;
}

void softmax(Values& logits) {
  const double highest = std::ranges::max(logits);
  for (double& value : logits) value = std::exp(value - highest);
  const double total = std::reduce(logits.begin(), logits.end());
  for (double& value : logits) value /= total;
}

}  // namespace

Values Twin::normed_tokens(BufferId buffer, const ModulatedNorm& norm) const {
  Values tokens = buffers.at(buffer);
  const size_t width = program.buffer(buffer).channels;
  for (size_t first = 0; first < tokens.size(); first += width) {
    const std::span<double> row(&tokens[first], width);
    standardize(row, norm.kind, norm.epsilon);
    for (size_t i = 0; i < width; ++i) {
      row[i] = row[i] * modulation[norm.scale + i] + modulation[norm.shift + i];
    }
  }
  return tokens;
}

void Twin::rotate(std::span<double> head, const AttentionLayer& layer, int slot, int token) const {
  const RingView ring = lane.rings.at(layer.ring);
  const size_t place = (slot - ring.oldest_slot + ring.visible_slots) % ring.visible_slots;
  const Values x(head.begin(), head.end());
  for (size_t i = 0; i < head.size(); ++i) {
    const size_t entry = (place * program.tokens + token) * head.size() + i;
    double sin = program.rotation.sin[entry], cos = program.rotation.cos[entry];
    if (key_form == KeyForm::kRotated) {  // then only the newest frame is ever rotated
      const double angle = static_cast<double>(lane.frame * program.tokens + token) *
                           program.rotation.frequencies.at(i / 2);
      sin = std::sin(angle);
      cos = std::cos(angle);
    }
    head[i] = cos * x[i] + sin * (i % 2 == 0 ? -x[i + 1] : x[i - 1]);
  }
}

Values Twin::run(const Convolution& op) const {
  Values out = linear(op.filter, windows(group_normed(buffers.at(op.input), op.norm),
                                         program.buffer(op.input), op.kernel, 1, op.kernel / 2));
  for (double& value : out) value = silu(value);
  return out;
}

Values Twin::run(const PatchEmbed& op) const {
  Values out = linear(op.dense, windows(group_normed(buffers.at(op.input), op.norm),
                                        program.buffer(op.input), op.patch, op.patch, 0));
  out.insert(out.end(), op.extra_tokens.begin(), op.extra_tokens.end());
  return out;
}

Values Twin::run(const ProjectQkv& op) {
  const AttentionLayer& layer = program.layer(op.layer);
  const int slot = lane.rings.at(layer.ring).write_slot;
  const size_t size = program.head_size, width = program.attention_width();
  Values qkv = linear(op.dense, normed_tokens(op.input, op.norm));
  Values queries;
  keys = values = {};
  for (int token = 0; token < program.tokens; ++token) {
    for (size_t head = 0; head < width; head += size) {
      double* first = &qkv[3 * width * token + head];
      const std::span<double> q(first, size), k(first + width, size), v(first + 2 * width, size);
      if (layer.norm_first) norm_head(q, layer.query_norm);
      rotate(q, layer, slot, token);
      if (!layer.norm_first) norm_head(q, layer.query_norm);
      if (layer.norm_first) norm_head(k, layer.key_norm);
      if (key_form == KeyForm::kRotated) rotate(k, layer, slot, token);
      queries.insert(queries.end(), q.begin(), q.end());
      keys.insert(keys.end(), k.begin(), k.end());
      values.insert(values.end(), v.begin(), v.end());
    }
  }
  return queries;
}

Values Twin::run(const Attend& op) const {
  const AttentionLayer& layer = program.layer(op.layer);
  const size_t size = program.head_size, width = program.attention_width();
  Values positioned = keys;
  for (size_t at = 0; key_form == KeyForm::kUnpositioned && at < keys.size(); at += size) {
    const auto index = static_cast<int>(at / width);
    rotate({&positioned[at], size}, layer, index / program.tokens, index % program.tokens);
    if (!layer.norm_first) norm_head({&positioned[at], size}, layer.key_norm);
  }

  const Values& queries = buffers.at(op.queries);
  Values out(queries.size()), weights(keys.size() / width);
  for (size_t head = 0; head < width; head += size) {
    for (size_t at = head; at < queries.size(); at += width) {
      const double* query = &queries[at];
      for (size_t key = 0; key < weights.size(); ++key) {
        weights[key] =
            layer.logit_scale *
            std::transform_reduce(query, query + size, &positioned[key * width + head], 0.0);
      }
      softmax(weights);
      for (size_t key = 0; key < weights.size(); ++key) {
        for (size_t i = 0; i < size; ++i) {
          out[at + i] += weights[key] * values[key * width + head + i];
        }
      }
    }
  }
  return out;
}

Values Twin::run(const GatedLinear& op) const {
  const Values normed = normed_tokens(op.input, op.norm);
  const Values gate = linear(op.gate, normed);
  Values out = linear(op.value, normed);
  for (size_t i = 0; i < out.size(); ++i) out[i] *= silu(gate[i]);
  return out;
}

Values Twin::run(const ResidualLinear& op) const {
  Values out = linear(op.dense, buffers.at(op.input));
  for (size_t i = 0; i < out.size(); ++i) out[i] *= modulation[op.gate + i % op.dense.bias.size()];
  return out;
}

Values Twin::run(const Unpatch& op) const {
  const Values patches = linear(op.dense, normed_tokens(op.input, op.norm));
  const BufferShape& shape = program.buffer(op.output);
  Values image;
  for (int y = 0; y < shape.height; ++y) {
    for (int x = 0; x < shape.width; ++x) {
      const size_t token = y / op.patch * (shape.width / op.patch) + x / op.patch;
      const size_t pixel = (token * op.patch + y % op.patch) * op.patch + x % op.patch;
      const double* first = &patches[pixel * shape.channels];
      image.insert(image.end(), first, first + shape.channels);
    }
  }
  return image;
}

}  // namespace worldgen::test
