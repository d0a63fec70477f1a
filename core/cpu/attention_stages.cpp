// The operations that write and read the cache.

#include <algorithm>
#include <cmath>

#include "core/cpu/linear.h"
#include "core/cpu/stage.h"

namespace worldgen::cpu {
namespace {

// out[j][i] = in[i][j]
void transpose(ConstRows in, size_t rows, size_t columns, Rows out) {
  for (size_t i = 0; i < rows; ++i) {
    for (size_t j = 0; j < columns; ++j) out[j][i] = in[i][j];
  }
}

class QkvStage : public Stage {
 public:
  QkvStage(const Machine& machine, const ProjectQkv& op)
      : machine_(machine),
        op_(op),
        layer_(machine.program.layer(op.layer)),
        linear_(machine, op.input, op.norm, {&op.dense}) {
    scratch = linear_.scratch();
    weight_bytes = linear_.bytes();
  }

  void run(const Wave& wave) const override {
    const size_t tokens = linear_.tokens(), panel = machine_.kernels.panel;
    linear_.project(wave, tokens);
    wave.for_each(machine_.program.heads, [&](Lane& lane, size_t head) {
      const size_t slot_start = lane.step.rings[layer_.ring].write_slot * tokens;
      for (size_t token = 0; token < tokens;) {
        const size_t count = std::min(tokens - token, panel - (slot_start + token) % panel);
        finish_heads(lane, head, {token, count}, slot_start + token);
        token += count;
      }
    });
  }

 private:
  // Takes tokens that share a panel of the ring, from `index` on. They are turned to lie across the
  // lanes like cached keys, so the same kernels and the same rotation table serve both.
  void finish_heads(Lane& lane, size_t head, Range tokens, size_t index) const {
    const Kernels& kernels = machine_.kernels;
    const Program& program = machine_.program;
    const size_t size = program.head_size;
    const size_t column = index % kernels.panel;
    const float* rotation = lane.rotations[layer_.ring] + 2 * (index - column) * size;
    const Rows qkv = linear_.projected(lane).from(tokens.first, head * size);
    float* panel = thread_scratch(size * kernels.panel);
    const Rows heads = {panel + column, kernels.panel};
    if (tokens.count < kernels.panel) std::fill_n(panel, size * kernels.panel, 0.0F);

    transpose(qkv, tokens.count, size, heads);
    if (layer_.norm_first) kernels.norm_heads(layer_.query_norm, panel);
    kernels.rotate_heads(rotation, size, panel);
    if (!layer_.norm_first) kernels.norm_heads(layer_.query_norm, panel);
    transpose(heads, size, tokens.count, lane.buffers[op_.queries].from(tokens.first, head * size));

    if (head % program.query_group != 0) return;
    const size_t shared = head / program.query_group;
    const HeadCache cache = machine_.cache_layout.head(lane.cache, op_.layer, shared);
    const Rows new_keys =
        linear_.projected(lane).from(tokens.first, program.attention_width() + shared * size);
    transpose(new_keys, tokens.count, size, heads);
    if (layer_.norm_first) kernels.norm_heads(layer_.key_norm, panel);
    if (program.rotation.absolute()) kernels.rotate_heads(rotation, size, panel);
    const Rows keys = cache.key(index);
    for (size_t i = 0; i < size; ++i) std::copy_n(heads[i], tokens.count, keys[i]);
    const Rows values = new_keys.from(0, program.cache_width());
    if (op_.value_mix != 0) mix_values(lane, shared, tokens, values);
    for (size_t i = 0; i < tokens.count; ++i) cache.write_value(index + i, values[i]);
  }

  void mix_values(Lane& lane, size_t head, Range tokens, Rows values) const {
    const size_t slot = lane.step.rings[machine_.program.layer(0).ring].write_slot;
    const HeadCache cache = machine_.cache_layout.head(lane.cache, 0, head);
    const Rows first = cache.values.from(slot * linear_.tokens() + tokens.first);
    for (size_t token = 0; token < tokens.count; ++token) {
      for (size_t i = 0; i < cache.head_size; ++i) {
        values[token][i] += op_.value_mix * (first[token][i] - values[token][i]);
      }
    }
  }

  const Machine& machine_;
  const ProjectQkv& op_;
  const AttentionLayer& layer_;
  NormedLinear linear_;
};

class AttendStage : public Stage {
 public:
  AttendStage(const Machine& machine, const Attend& op) : machine_(machine), op_(op) {}

  void run(const Wave& wave) const override {
    const Program& program = machine_.program;
    const AttentionLayer& layer = program.layer(op_.layer);
    const size_t tokens = program.tokens, heads = program.heads, size = program.head_size;
    // Each part reads all keys, so a head's queries are split only to fit the cache or to give
    // idle threads work. Queries do not affect each other, so the split changes no bit.
    const size_t parts = std::min(
        tokens,
        std::max(divide_up(tokens, kBlockRows), wave.pool.threads() / (wave.lanes.size() * heads)));
    wave.for_each(heads * parts, [&](Lane& lane, size_t task) {
      const size_t head = task / parts;
      const Range rows = even_part(tokens, parts, task % parts);
      const HeadCache cache =
          machine_.cache_layout.head(lane.cache, op_.layer, head / program.query_group);
      const float* rotation = program.rotation.absolute() ? nullptr : lane.rotations[layer.ring];
      machine_.kernels.attend({.queries = lane.buffers[op_.queries].from(rows.first, head * size),
                               .out = lane.buffers[op_.output].from(rows.first, head * size),
                               .rows = rows.count,
                               .head_size = size,
                               .visible = lane.step.rings[layer.ring].visible_slots * tokens,
                               .keys = cache.keys,
                               .values = cache.values,
                               .rotation = rotation,
                               .layer = &layer,
                               .slope = layer.slopes.empty() ? 0 : layer.slopes[head],
                               .ring = lane.step.rings[layer.ring],
                               .slot_tokens = tokens});
    });
  }

 private:
  const Machine& machine_;
  const Attend& op_;
};

// Cached keys are never turned again, so only the write slots need their part of the tables.
void fill_absolute_rotations(const Machine& machine, const Wave& wave) {
  const Program& program = machine.program;
  const size_t tokens = program.tokens, size = program.head_size, panel = machine.kernels.panel;
  wave.for_each(tokens, [&](Lane& lane, size_t token) {
    for (size_t pair = 0; pair < size / 2; ++pair) {
      const double angle =
          program.rotation.token_angles[token * size / 2 + pair] +
          static_cast<double>(lane.step.frame) * program.rotation.frame_angles[pair];
      const auto cos = static_cast<float>(std::cos(angle)),
                 sin = static_cast<float>(std::sin(angle));
      for (size_t ring = 0; ring < program.rings.size(); ++ring) {
        const size_t index = lane.step.rings[ring].write_slot * tokens + token;
        const size_t column = index % panel;
        const Rows table = {lane.rotations[ring] + 2 * (index - column) * size, 2 * panel};
        table[2 * pair][column] = table[2 * pair + 1][column] = cos;
        table[2 * pair][column + panel] = table[2 * pair + 1][column + panel] = sin;
      }
    }
  });
}

}  // namespace

std::unique_ptr<Stage> make_stage(const Machine& machine, const ProjectQkv& operation) {
  return std::make_unique<QkvStage>(machine, operation);
}

std::unique_ptr<Stage> make_stage(const Machine& machine, const Attend& operation) {
  return std::make_unique<AttendStage>(machine, operation);
}

void arrange_rotations(const Machine& machine, const Wave& wave) {
  const Program& program = machine.program;
  if (program.rotation.absolute()) return fill_absolute_rotations(machine, wave);
  const size_t tokens = program.tokens, size = program.head_size, panel = machine.kernels.panel;
  for (size_t ring = 0; ring < program.rings.size(); ++ring) {
    const size_t panels = machine.cache_layout.capacity(program.rings[ring]) / panel;
    wave.for_each(panels, [&](Lane& lane, size_t task) {
      const RingView view = lane.step.rings[ring];
      const size_t visible = view.visible_slots * tokens, first = task * panel;
      const Rows table = {lane.rotations[ring] + 2 * first * size, 2 * panel};
      for (size_t index = first; index < std::min(first + panel, visible); ++index) {
        const size_t row =
            view.place(static_cast<int32_t>(index / tokens)) * tokens + index % tokens;
        for (size_t i = 0; i < size; ++i) {
          table[i][index - first] = program.rotation.cos[row * size + i];
          table[i][index - first + panel] = program.rotation.sin[row * size + i];
        }
      }
    });
  }
}

}  // namespace worldgen::cpu
