// One kernel an operation. A norm is shared between the product before it and the one after it.

#include <algorithm>
#include <optional>
#include <stdexcept>

#include "gpu/compiler.h"

namespace worldgen::gpu {
namespace {

class NarrowCompiler {
 public:
  explicit NarrowCompiler(const Compiler& compiler) : c_(compiler) {}

  std::vector<CompiledOperation> compile_all() {
    std::vector<CompiledOperation> compiled;
    for (const Operation& operation : c_.program.operations) {
      compiled.push_back({std::visit([this](const auto& each) { return add(each); }, operation)});
      ++index_;
    }
    c_.constants.finish_packing();
    return compiled;
  }

 private:
  using InputOf = std::function<NormedInput(const DevicePass& pass, const Batch& batch)>;

  // Of the next operation that norms the residual.
  const ModulatedNorm& next_norm() const {
    for (const Operation& later : std::span(c_.program.operations).subspan(index_ + 1)) {
      if (const ModulatedNorm* norm = input_norm(later)) return *norm;
    }
    throw std::logic_error("nothing reads the last residual");
  }

  NormAheadOf norm_ahead(BufferId residual) {
    const BufferShape shape = c_.workspace.shape(residual);
    if (!scaled_) {
      scaled_ = c_.workspace.add(shape, Storage::kPanels);
      sums_ = c_.workspace.add({shape.rows(), 1, 2 * divide_up(shape.channels, kFeatureGroup)},
                               Storage::kFloatRows);
    }
    return [c = c_, scale = c_.table.place(next_norm().scale, shape.channels), scaled = *scaled_,
            sums = sums_](const DevicePass& pass) {
      return NormAhead{c.table.at(pass, scale), c.workspace.panels(scaled),
                       c.workspace.floats(sums)};
    };
  }

  InputOf normed_input(BufferId residual, const ModulatedNorm& norm, const Weights& weights) {
    const int features = c_.workspace.shape(residual).channels;
    const int shift = c_.table.place_product(weights, c_.table.place(norm.shift, features));
    std::optional<int> scale;
    if (norm.kind == NormKind::kLayer) {
      Weights unbiased = weights;
      unbiased.bias = nullptr;
      scale = c_.table.place_product(unbiased, c_.table.place(norm.scale, features));
    }
    return [=, c = c_, scaled = scaled_.value(), sums = sums_](const DevicePass& pass,
                                                               const Batch& batch) {
      return NormedInput{c.workspace.panels(scaled),
                         c.workspace.floats(sums),
                         features,
                         norm.epsilon,
                         c.table.at(pass, shift),
                         scale ? c.table.at(pass, *scale) : Modulation{},
                         batch};
    };
  }

  Launch add(const Convolution& operation) { return compile(c_, operation); }
  Launch add(const Attend& operation) { return compile(c_, operation); }
  Launch add(const Retain& operation) { return compile(c_, operation); }
  Launch add(const PatchEmbed& operation) {
    return compile(c_, operation, norm_ahead(operation.output));
  }

  Launch add(const ProjectQkv& operation) {
    if (!has_fast_heads(c_.program.head_size) && !projected_) {
      projected_ =
          c_.workspace.add({c_.program.tokens, 1, operation.dense.outputs()}, Storage::kFloatRows);
    }
    const Weights weights = c_.constants.pack({&operation.dense});
    return [c = c_, weights, input = normed_input(operation.input, operation.norm, weights),
            queries = operation.queries, layer = c_.caches.layer(operation.layer),
            projected = projected_](const DevicePass& pass, const Batch& batch) {
      launch_qkv(c.stream, weights, input(pass, batch),
                 {c.workspace.panels(queries), layer, batch,
                  projected ? c.workspace.floats(*projected) : Rows<float>{}});
    };
  }

  Launch add_plain(const GatedLinear& operation) {
    if (!c_.workspace.is_float(operation.output))
      throw std::logic_error("a plain layer must write fp32");
    const Weights weights = c_.constants.pack({&operation.value});
    return [c = c_, weights, input = normed_input(operation.input, operation.norm, weights),
            output = operation.output](const DevicePass& pass, const Batch& batch) {
      launch_floats(c.stream, weights, input(pass, batch), c.workspace.floats(output));
    };
  }

  Launch add(const GatedLinear& operation) {
    if (operation.gate.empty()) return add_plain(operation);
    const Weights weights = c_.constants.pack(dense_layers(c_.program.operations[index_]));
    return [c = c_, weights, launch = operation.value.empty() ? launch_gelu : launch_gated,
            input = normed_input(operation.input, operation.norm, weights),
            output = operation.output](const DevicePass& pass, const Batch& batch) {
      launch(c.stream, weights, input(pass, batch), c.workspace.panels(output));
    };
  }

  Launch add(const ResidualLinear& operation) {
    return [c = c_, weights = c_.constants.pack({&operation.dense}), input = operation.input,
            residual = operation.residual, norm = norm_ahead(operation.residual),
            gate = c_.table.place(operation.gate, operation.dense.outputs())](
               const DevicePass& pass, const Batch& batch) {
      launch_residual(c.stream, weights, c.workspace.panels(input),
                      {c.workspace.floats(residual), c.table.at(pass, gate), norm(pass), batch});
    };
  }

  Launch add(const Unpatch& operation) {
    const Weights weights = c_.constants.pack({&operation.dense});
    return [c = c_, weights, input = normed_input(operation.input, operation.norm, weights),
            output = operation.output,
            patch = operation.patch](const DevicePass& pass, const Batch& batch) {
      launch_unpatch(c.stream, weights, input(pass, batch),
                     {c.workspace.floats(output), c.image_shape(output), patch, batch});
    };
  }

  Compiler c_;
  size_t index_ = 0;                            // of the operation in hand
  std::optional<BufferId> scaled_, projected_;  // shared by all layers
  BufferId sums_ = 0;
};

}  // namespace

Launch compile(const Compiler& c, const Attend& operation) {
  return
      [=, layer = c.caches.layer(operation.layer)](const DevicePass& /*pass*/, const Batch& batch) {
        launch_attention(c.stream, {c.workspace.panels(operation.queries),
                                    c.workspace.panels(operation.output), layer, batch});
      };
}

Launch compile(const Compiler& c, const Retain& operation) {
  const size_t slot_size = c.program.retention_size();
  const size_t first = slot_size / c.program.retention_layers * operation.layer;
  return [=](const DevicePass& /*pass*/, const Batch& batch) {
    launch_retention(c.stream,
                     {c.workspace.floats(operation.input), c.workspace.panels(operation.output),
                      c.caches.retention_offset() + first * sizeof(float) / sizeof(Bf16), slot_size,
                      c.program.heads, c.program.head_size, operation.mask == ChunkMask::kCausal,
                      operation.decay_divisor, operation.epsilon, batch});
  };
}

std::vector<CompiledOperation> compile_narrow(const Compiler& compiler) {
  return NarrowCompiler(compiler).compile_all();
}

}  // namespace worldgen::gpu
