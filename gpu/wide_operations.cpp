// Large layers are plain streamed products, with one small kernel before each normed one. A product
// into the residual leaves partial sums, which that kernel adds up on its way.

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "gpu/compiler.h"
#include "gpu/support.h"

namespace worldgen::gpu {
namespace {

constexpr int kMaxSplits = 4;

struct WideLayer {
  Weights weights;
  int splits = 1;
};

// Splits let tiles be large and still fill the device. They set the order of sums, so their count
// depends on the layer alone.
int split_count(const Weights& weights) {
  const int deepest = weights.four_bit() ? 8 : 32;  // panels; expanding them needs every SM
  const int depth = weights.panels * (weights.longest_row == 0 ? 1 : 2);
  int splits = 1;
  while (splits < kMaxSplits && weights.panels % (2 * splits) == 0 &&
         (splits == 1 || depth > splits * deepest)) {
    splits *= 2;
  }
  return splits;
}

// The first panels of each split.
Lookahead first_weights(const WideLayer& layer) {
  constexpr size_t kAheadBytes = 2 << 20;
  const Weights& weights = layer.weights;
  const size_t split_bytes = weights.bytes() / layer.splits;
  return {weights.matrix.data, layer.splits,
          static_cast<int>(std::min(split_bytes, kAheadBytes / layer.splits)), split_bytes};
}

class WideCompiler {
 public:
  WideCompiler(const Compiler& compiler, Precision precision)
      : c_(compiler), precision_(precision) {}

  std::vector<CompiledOperation> compile_all() {
    std::vector<CompiledOperation> compiled;
    for (const Operation& operation : c_.program.operations) {
      fp8_ = multiplies_in_fp8(c_.program, compiled.size(), precision_);
      compiled.push_back({std::visit([this](const auto& each) { return add(each); }, operation)});
      if (std::holds_alternative<ResidualLinear>(operation)) {
        compiled.back().finish = norm_rows(pending_.value().residual, nullptr, {});
      }
    }
    c_.constants.finish_packing();
    return compiled;
  }

 private:
  // Panels, and in fp8 what one of their units is.
  struct Source {
    BufferId panels = 0;
    std::optional<BufferId> lengths = {};
    float bound = 1;
  };
  struct Pending {
    BufferId residual, sums;
    size_t layer;
    int gate;
  };
  using InputOf = std::function<WideInput(const Batch& batch)>;

  // Each layer is done with these before the next starts, so all layers share them.
  enum class Use { kNormed, kFp8Normed, kFp8Hidden, kLengths, kSums };
  BufferId scratch(Use use, int rows, int channels) {
    const auto [found, fresh] = scratch_.try_emplace({use, rows, channels});
    const Storage storage = use == Use::kLengths ? Storage::kSample
                            : use == Use::kSums  ? Storage::kImage
                                                 : Storage::kPanels;
    if (fresh) found->second = c_.workspace.add({rows, 1, channels}, storage);
    return found->second;
  }

  Source normed_source(BufferId input, bool fp8) {
    const BufferShape shape = c_.workspace.shape(input);
    if (!fp8) return {scratch(Use::kNormed, shape.rows(), shape.channels)};
    return {scratch(Use::kFp8Normed, shape.rows(), divide_up(shape.channels, 2)),
            scratch(Use::kLengths, shape.rows(), 1)};
  }

  Launch norm_rows(BufferId input, const ModulatedNorm* norm, const Source& target) const {
    const BufferShape shape = c_.workspace.shape(input);
    const auto place = [&](int offset) { return c_.table.place(offset, shape.channels); };
    return [=, c = c_, layers = layers_, pending = pending_,
            norm = norm == nullptr ? std::nullopt : std::optional(*norm),
            scale = norm == nullptr ? 0 : place(norm->scale),
            shift = norm == nullptr ? 0 : place(norm->shift)](const DevicePass& pass,
                                                              const Batch& batch) {
      NormRows job{};
      job.residual = c.workspace.floats(input);
      job.features = shape.channels;
      job.batch = {batch.lanes, batch.lane_count, shape.rows()};
      if (pending) {
        job.pending = {c.workspace.image(pending->sums), layers->at(pending->layer).splits};
        job.gate = c.table.at(pass, pending->gate);
      }
      if (norm) {
        job.normed = c.workspace.panels(target.panels);
        job.divides = norm->kind == NormKind::kRms;
        job.silu = norm->silu;
        job.epsilon = norm->epsilon;
        job.scale = c.table.at(pass, scale);
        job.shift = c.table.at(pass, shift);
        if (target.lengths) job.lengths = c.workspace.floats(*target.lengths);
      }
      launch_norm_rows(c.stream, job);
    };
  }

  // The launch that fills `target`, and takes in whatever is pending.
  Launch take_norm(BufferId input, const ModulatedNorm& norm, const Source& target) {
    if (pending_ && pending_->residual != input) throw std::logic_error("two residuals at once");
    Launch launch = norm_rows(input, &norm, target);
    pending_.reset();
    return launch;
  }

  // Packs a layer, and returns how to make its input.
  InputOf add_layer(const Dense& dense, const Source& source, bool adds_to_residual = false) {
    const int rows = c_.workspace.shape(source.panels).rows();
    WideLayer layer{c_.constants.pack_wide(dense, source.lengths.has_value())};
    if (adds_to_residual) layer.splits = split_count(layer.weights);
    layers_->push_back(layer);
    return [=, c = c_, layers = layers_, next = layers_->size()](const Batch& batch) {
      // With more rows, arithmetic is the limit and memory has time to spare.
      const bool looks_ahead = next < layers->size() && batch.lane_count * rows <= kMaxTileRows;
      return WideInput{c.workspace.panels(source.panels), batch.lane_count * rows,
                       looks_ahead ? first_weights(layers->at(next)) : Lookahead{},
                       source.lengths ? c.workspace.floats(*source.lengths) : Rows<float>{},
                       source.bound};
    };
  }

  Launch add(const Convolution& operation) { return compile(c_, operation); }
  Launch add(const Retain& operation) { return compile(c_, operation); }
  Launch add(const PatchEmbed& operation) { return compile(c_, operation, nullptr); }

  Launch add(const ProjectQkv& operation) {
    const Source source = normed_source(operation.input, fp8_);
    Launch norm = take_norm(operation.input, operation.norm, source);
    InputOf input = add_layer(operation.dense, source);
    return [=, c = c_, weights = layers_->back().weights, queries = operation.queries,
            mix = operation.value_mix, layer = c_.caches.layer(operation.layer),
            first = c_.caches.layer(0)](const DevicePass& pass, const Batch& batch) {
      norm(pass, batch);
      launch_wide_qkv(c.stream, weights, input(batch),
                      {{c.workspace.panels(queries), layer, batch, Rows<float>{}},
                       mix,
                       first.values,
                       first.ring,
                       first.ring_tokens});
    };
  }

  Launch add(const Attend& operation) {
    const LayerView layer = c_.caches.layer(operation.layer);
    // A normed head is no longer than the root of its size.
    if (!c_.stream.limits().hopper || layer.head_size != kPanelColumns ||
        c_.program.tokens % kWideChunkKeys != 0 ||
        layer.logit_scale * static_cast<float>(layer.head_size) > kBoundedLogit) {
      return compile(c_, operation);
    }
    return [=, c = c_](const DevicePass& /*pass*/, const Batch& batch) {
      launch_wide_attention(c.stream, {c.workspace.panels(operation.queries),
                                       c.workspace.panels(operation.output), layer, batch});
    };
  }

  Launch add(const GatedLinear& operation) {
    const bool to_floats = c_.workspace.is_float(operation.output);
    const bool silu = !operation.gate.empty();
    const Source source = normed_source(operation.input, fp8_);
    Launch norm = take_norm(operation.input, operation.norm, source);
    InputOf input = add_layer(silu ? operation.gate : operation.value, source);
    const Weights weights = layers_->back().weights;
    const BufferShape shape = c_.workspace.shape(operation.output);
    BufferId output = operation.output;
    if (fp8_) {
      output = scratch(Use::kFp8Hidden, shape.rows(), divide_up(shape.channels, 2));
      fp8_hidden_ = {output, source.lengths, weights.longest_row};
    }
    return [=, c = c_, bias = operation.gate_bias](const DevicePass& pass, const Batch& batch) {
      norm(pass, batch);
      if (to_floats) {
        return launch_floats(c.stream, weights, input(batch), silu, c.workspace.floats(output));
      }
      launch_hidden(c.stream, weights, input(batch),
                    {c.workspace.panels(output), bias ? c.workspace.floats(*bias) : Rows<float>{},
                     shape.rows()});
    };
  }

  Launch add(const ResidualLinear& operation) {
    if (pending_) throw std::logic_error("two products into the residual with no norm between");
    const BufferShape shape = c_.workspace.shape(operation.residual);
    InputOf input = add_layer(operation.dense, fp8_ ? fp8_hidden_ : Source{operation.input}, true);
    const size_t index = layers_->size() - 1;
    const BufferId sums = scratch(Use::kSums, layers_->back().splits * shape.rows(),
                                  round_up(shape.channels, kPanelColumns));
    pending_ = {operation.residual, sums, index, c_.table.place(operation.gate, shape.channels)};
    return [=, c = c_, layers = layers_](const DevicePass& /*pass*/, const Batch& batch) {
      const WideLayer& layer = layers->at(index);
      launch_partial_sums(c.stream, layer.weights, input(batch),
                          {c.workspace.image(sums), layer.splits});
    };
  }

  Launch add(const Unpatch& operation) {
    const Source source = normed_source(operation.input, false);
    return [=, c = c_, norm = take_norm(operation.input, operation.norm, source),
            weights = c_.constants.pack({&operation.dense}), output = operation.output,
            patch = operation.patch](const DevicePass& pass, const Batch& batch) {
      norm(pass, batch);
      launch_unpatch(c.stream, weights, c.workspace.panels(source.panels),
                     {c.workspace.floats(output), c.image_shape(output), patch, batch});
    };
  }

  Compiler c_;
  Precision precision_;
  bool fp8_ = false;  // of the operation in hand
  std::shared_ptr<std::vector<WideLayer>> layers_ = std::make_shared<std::vector<WideLayer>>();
  std::map<std::tuple<Use, int, int>, BufferId> scratch_;
  Source fp8_hidden_;  // what the last GatedLinear in fp8 wrote
  std::optional<Pending> pending_;
};

}  // namespace

std::vector<CompiledOperation> compile_wide(const Compiler& compiler, Precision precision) {
  return WideCompiler(compiler, precision).compile_all();
}

}  // namespace worldgen::gpu
