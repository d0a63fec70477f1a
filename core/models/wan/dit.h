#pragma once

#include <string>
#include <utility>
#include <vector>

#include "core/models/common/stored_layers.h"
#include "core/models/wan/conditioning.h"

namespace worldgen::wan {

struct Dit {
  Network network;               // with the programs "context", "denoise" and "cache"
  std::vector<float> constants;  // that follow AdaLnLayout in each row of Pass::adaln
};

// A family that adds to Wan's DiT overrides the parts that differ.
class DitBuilder {
 public:
  // The arguments must outlive it. `layers` are those that may be in int4.
  DitBuilder(const Spec& spec, const DitShape& shape, const TensorMap& weights,
             std::vector<LayerLayout> layers)
      : spec_(spec), shape_(shape), weights_(weights), layers_(std::move(layers)) {}
  virtual ~DitBuilder() = default;

  Dit build() &&;

 protected:
  static constexpr int kFrameRing = 0, kContextRing = 1;

  // From kContextInput to the rows that cross-attention projects, and the norm that it takes.
  virtual std::pair<BufferId, AdaLn> add_context_projection(BufferId input);
  // What the patch embedding reads. It may add operations that start each pass, and ports.
  virtual BufferId add_input(BufferId sample, std::vector<Port>& /*ports*/) { return sample; }
  virtual void add_after_cross_attention(int /*block*/) {}
  virtual void add_other_programs() {}

  std::vector<float> floats(const std::string& name) const { return weights_.at(name).floats(); }
  Dense plain(const std::string& name) const;
  Dense stored(const std::string& name, std::vector<float> bias) const;  // one that may be in int4
  Dense stored(const std::string& name) const { return stored(name, floats(name + ".bias")); }
  int add_constant(const std::vector<float>& values);  // gives its offset in Pass::adaln
  void add_cached(ProjectQkv projection);              // one that the cache pass must reach

  const Spec& spec_;
  const DitShape& shape_;
  const TensorMap& weights_;
  AdaLnLayout adaln_{shape_};
  Network network_;
  BufferId residual_ = 0;
  bool fp32_residual_ = true;

 private:
  std::vector<float> biases(const std::string& prefix,
                            std::initializer_list<const char*> names) const;
  AdaLn layer_norm(int block, AdaLnLayout::Part scale, AdaLnLayout::Part shift) const;
  void add_layer(const std::string& prefix, int ring, int rope, int tokens);
  void add_context();
  void add_embedding(BufferId input);
  void add_block(int block);
  Program add_output(size_t first, BufferId sample);

  std::vector<LayerLayout> layers_;
  std::vector<float> constants_;
  size_t cache_end_ = 0;
  BufferId queries_ = 0, attended_ = 0, hidden_ = 0;
};

}  // namespace worldgen::wan
