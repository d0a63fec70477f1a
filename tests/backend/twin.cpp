#include "tests/backend/twin.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numbers>
#include <numeric>
#include <utility>

namespace worldgen::test {
namespace {

double silu(double x) { return x / (1 + std::exp(-x)); }

double gelu(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

// [rows, inputs] to [rows, outputs]
Values linear(const Dense& dense, const Values& in) {
  const size_t inputs = dense.inputs(), outputs = dense.outputs(), rows = in.size() / inputs;
  std::vector<float> weight(outputs * inputs);
  for (size_t i = 0; i < outputs; ++i) dense.read_row(i, 0, {&weight[i * inputs], inputs});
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
  if (kind == NormKind::kNone) return;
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

struct Place {
  int frame, y, x, channel;
};

double at(const Values& clip, const ClipShape& shape, Place p) {
  return clip.at(((p.frame * shape.height + p.y) * shape.width + p.x) * shape.channels + p.channel);
}

template <typename Formula>
Values make_clip(const ClipShape& shape, const Formula& formula) {
  Values clip;
  for (int i = 0; i < static_cast<int>(shape.size()); ++i) {
    const int pixel = i / shape.channels;
    clip.push_back(
        formula(Place{pixel / shape.width / shape.height, pixel / shape.width % shape.height,
                      pixel % shape.width, i % shape.channels}));
  }
  return clip;
}

ClipShape unfolded(const ClipShape& shape, int fold) {
  return {shape.frames, shape.height * fold, shape.width * fold, shape.channels / (fold * fold)};
}

Values resized(const Values& clip, const ClipShape& from, const ClipShape& to) {
  return make_clip(to, [&](Place p) {
    const double y = std::max(0.0, (p.y + 0.5) * from.height / to.height - 0.5);
    const double x = std::max(0.0, (p.x + 0.5) * from.width / to.width - 0.5);
    double sum = 0;
    for (const int row : {static_cast<int>(y), static_cast<int>(y) + 1}) {
      for (const int column : {static_cast<int>(x), static_cast<int>(x) + 1}) {
        sum += (1 - std::abs(row - y)) * (1 - std::abs(column - x)) *
               at(clip, from,
                  {p.frame, std::min(row, from.height - 1), std::min(column, from.width - 1),
                   p.channel});
      }
    }
    return sum;
  });
}

// [pixels, outputs] of the frames that a layer reads together.
Values convolved(const CodecLayer& layer, const std::vector<Values>& frames) {
  const int factor = layer.enlarge ? 2 : 1;
  const ClipShape& in = layer.input;
  const BufferShape read = {in.height * factor, in.width * factor, in.channels};
  std::vector<Values> parts;
  for (const Values& frame : frames) {
    const Values image = make_clip({1, read.height, read.width, read.channels}, [&](Place p) {
      return at(frame, in, {0, p.y / factor, p.x / factor, p.channel});
    });
    parts.push_back(windows(image, read, layer.kernel, layer.stride, layer.kernel / 2));
  }
  Values rows;
  const size_t size = layer.filter.inputs() / frames.size();
  for (size_t first = 0; first < parts[0].size(); first += size) {
    for (const Values& part : parts) rows.insert(rows.end(), &part[first], &part[first] + size);
  }
  return linear(layer.filter, rows);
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
      if (norm.silu) row[i] = silu(row[i]);
    }
  }
  return tokens;
}

// The sinks come first, and then the other slots in a circle, from the oldest.
int Twin::place(const AttentionLayer& layer, int slot) const {
  const RingView ring = lane.rings.at(layer.ring);
  if (slot < ring.sink_slots) return slot;
  const int circle = ring.visible_slots - ring.sink_slots;
  return ring.sink_slots + (slot - ring.oldest_slot + circle) % circle;
}

void Twin::rotate(std::span<double> head, const AttentionLayer& layer, int slot, int token) const {
  const Values x(head.begin(), head.end());
  for (size_t i = 0; i < head.size(); ++i) {
    const Rotation& rotation = program.rotation;
    double sin = 0, cos = 0;
    if (key_form == KeyForm::kRotated) {  // then only the newest frame is ever rotated
      const double angle = rotation.absolute()
                               ? rotation.token_angles[(token * head.size() + i) / 2] +
                                     static_cast<double>(lane.frame) * rotation.frame_angles[i / 2]
                               : static_cast<double>(lane.frame * program.tokens + token) *
                                     rotation.frequencies.at(i / 2);
      sin = std::sin(angle);
      cos = std::cos(angle);
    } else {
      const size_t entry = (place(layer, slot) * program.tokens + token) * head.size() + i;
      sin = rotation.sin[entry];
      cos = rotation.cos[entry];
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
  for (size_t i = 0; i < op.positions.size(); ++i) out[i] += op.positions[i];
  out.insert(out.end(), op.extra_tokens.begin(), op.extra_tokens.end());
  return out;
}

Values Twin::run(const ProjectQkv& op) {
  const AttentionLayer& layer = program.layer(op.layer);
  const int slot = lane.rings.at(layer.ring).write_slot;
  const size_t size = program.head_size, width = program.attention_width();
  const size_t shared = program.cache_width();
  Values qkv = linear(op.dense, normed_tokens(op.input, op.norm));
  Values queries;
  keys = values = {};
  for (int token = 0; token < program.tokens; ++token) {
    double* row = &qkv[(width + 2 * shared) * token];
    for (size_t head = 0; head < width; head += size) {
      const std::span<double> q(row + head, size);
      if (layer.norm_first) norm_head(q, layer.query_norm);
      rotate(q, layer, slot, token);
      if (!layer.norm_first) norm_head(q, layer.query_norm);
      queries.insert(queries.end(), q.begin(), q.end());
    }
    for (size_t head = width; head < width + shared; head += size) {
      const std::span<double> k(row + head, size), v(row + shared + head, size);
      if (layer.norm_first) norm_head(k, layer.key_norm);
      if (key_form == KeyForm::kRotated) rotate(k, layer, slot, token);
      keys.insert(keys.end(), k.begin(), k.end());
      values.insert(values.end(), v.begin(), v.end());
    }
  }
  if (op.layer == 0) first_values = values;
  for (size_t i = 0; i < values.size(); ++i)
    values[i] += op.value_mix * (first_values[i] - values[i]);
  return queries;
}

Values Twin::run(const Attend& op) const {
  const AttentionLayer& layer = program.layer(op.layer);
  const size_t size = program.head_size, width = program.attention_width();
  const size_t shared = program.cache_width();
  Values positioned = keys;
  for (size_t at = 0; key_form == KeyForm::kUnpositioned && at < keys.size(); at += size) {
    const auto index = static_cast<int>(at / shared);
    rotate({&positioned[at], size}, layer, index / program.tokens, index % program.tokens);
    if (!layer.norm_first) norm_head({&positioned[at], size}, layer.key_norm);
  }

  const Values& queries = buffers.at(op.queries);
  Values out(queries.size()), weights(keys.size() / shared);
  for (size_t head = 0; head < width; head += size) {
    const size_t own = head / size / program.query_group * size;
    for (size_t at = head; at < queries.size(); at += width) {
      const double* query = &queries[at];
      for (size_t key = 0; key < weights.size(); ++key) {
        weights[key] =
            layer.logit_scale *
            std::transform_reduce(query, query + size, &positioned[key * shared + own], 0.0);
        if (layer.slopes.empty()) continue;
        const int distance = place(layer, static_cast<int>(key) / program.tokens) -
                             place(layer, lane.rings.at(layer.ring).write_slot);
        weights[key] -= double{layer.slopes[head / size]} * std::abs(distance);
      }
      softmax(weights);
      for (size_t key = 0; key < weights.size(); ++key) {
        for (size_t i = 0; i < size; ++i) {
          out[at + i] += weights[key] * values[key * shared + own + i];
        }
      }
    }
  }
  return out;
}

Values Twin::run(const GatedLinear& op) const {
  const Values normed = normed_tokens(op.input, op.norm);
  Values out =
      op.value.empty() ? Values(program.buffer(op.output).size(), 1) : linear(op.value, normed);
  if (op.gate.empty()) return out;
  const Values gate = linear(op.gate, normed);
  const Values bias = op.gate_bias ? buffers.at(*op.gate_bias) : Values{0};
  const auto activate = op.activation == Activation::kGelu ? gelu : silu;
  for (size_t i = 0; i < out.size(); ++i) out[i] *= activate(gate[i] + bias[i % bias.size()]);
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

Values CodecTwin::run(const std::vector<CodecLayer>& chain, Values clip) {
  Values skipped;
  for (const CodecLayer& layer : chain) {
    const size_t size = layer.input.frame_size();
    std::vector<Values> sums, frames;
    for (size_t first = 0; first < clip.size(); first += size) {
      frames.emplace_back(&clip[first], &clip[first] + size);
      if (layer.remembers) {
        frames.push_back(std::exchange(memory.try_emplace(&layer, size).first->second, frames[0]));
      }
      if (std::ssize(frames) == layer.frames_read())
        sums.push_back(convolved(layer, std::exchange(frames, {})));
    }
    if (layer.remembers) skipped = clip;
    const int cuts = layer.frames_written(), channels = layer.output.channels;
    clip = make_clip(layer.output, [&](Place p) {
      double value =
          at(sums.at(p.frame / cuts), {1, layer.output.height, layer.output.width, cuts * channels},
             {0, p.y, p.x, p.frame % cuts * channels + p.channel});
      if (layer.skip) value += at(skipped, layer.output, p);
      return layer.relu ? std::max(value, 0.0) : value;
    });
  }
  return clip;
}

Values CodecTwin::encode(Values video) {
  const int fold = codec.fold;
  const ClipShape& folded = codec.encoder.front().input;
  for (double& value : video) value = (std::clamp(value, -1.0, 1.0) + 1) / 2;
  const Values pictures = resized(video, codec.video, unfolded(folded, fold));
  return run(codec.encoder, make_clip(folded, [&](Place p) {
               return at(pictures, unfolded(folded, fold),
                         {p.frame, p.y * fold + p.channel / fold % fold,
                          p.x * fold + p.channel % fold, p.channel / fold / fold});
             }));
}

Values CodecTwin::decode(Values latent, bool first) {
  const int fold = codec.fold;
  const ClipShape& folded = codec.decoder.back().output;
  for (double& value : latent) value = codec.latent_limit * std::tanh(value / codec.latent_limit);
  for (int i = 0; first && i < codec.priming; ++i) run(codec.decoder, latent);
  const Values clip = run(codec.decoder, latent);
  const Values pictures = make_clip(unfolded(folded, fold), [&](Place p) {
    const int channel = (p.channel * fold + p.y % fold) * fold + p.x % fold;
    return 2 * std::clamp(at(clip, folded, {p.frame, p.y / fold, p.x / fold, channel}), 0.0, 1.0) -
           1;
  });
  return resized(pictures, unfolded(folded, fold), codec.video);
}

}  // namespace worldgen::test
