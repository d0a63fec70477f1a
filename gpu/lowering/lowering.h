#pragma once

// Turns each operation into records, and packs its weights on the device.

#include <map>
#include <tuple>
#include <vector>

#include "gpu/lowering/kernel_choice.h"
#include "gpu/lowering/records.h"
#include "gpu/lowering/states.h"

namespace worldgen::gpu {

struct LoweredOperation {
  std::vector<Record> records;
  // Does at once what `records` leave to the next operation, for a run that stops here.
  std::optional<Record> finish;
};

struct LoweredNetwork {
  std::vector<Record> prologue;  // once a run, before its first pass
  std::vector<LoweredOperation> operations;
};

class Lowering {
 public:
  Lowering(const Network& network, const std::vector<KernelChoice>& choices, Stream& stream,
           Constants& constants, Workspace& workspace, const States& states, AdaLnTable& table);

  // With WORLDGEN_PRINT_KERNELS set, it lists the records on standard error.
  LoweredNetwork lower_all() &&;

 private:
  // Each operation is done with these before the next starts, so all operations share them.
  enum class Use {
    kScaled,
    kMoments,
    kNormed,
    kFp8Normed,
    kFp8Hidden,
    kLengths,
    kSums,
    kProjected,
    kPartials,
    kStaged
  };

  // lowering.cpp
  const KernelChoice& choice() const { return choices_[index_]; }
  void emit(Record record) { lowered_.operations.back().records.push_back(std::move(record)); }
  BufferId scratch(Use use, int rows, int channels, Storage storage);
  // The buffer, or else a copy in this storage, which is made before the operation or after it.
  BufferId read_as(BufferId buffer, Storage storage, int interleaved = 1);
  BufferId write_as(BufferId buffer, Storage storage, int interleaved = 1);
  BufferId stand_in(BufferId buffer, Storage storage, int interleaved);
  BufferId read_floats(BufferId buffer);
  void add_key_moves();
  void add_sink_moves();
  void link_weight_prefetches();
  void lower(const Attend& op);
  void lower(const SelfAttend& op);
  void lower(const Retain& op);
  void lower(const SamplerStep& op);
  void lower(const Elementwise& op);
  void lower(const PolicyInput& op);
  void lower(const PickToken& op);

  // linear_lowering.cpp
  record::NextNorm next_norm(BufferId residual, int scale);
  template <typename Epilogue>
  void emit_normed_gemm(const Weights& weights, const Epilogue& epilogue);
  record::GemmOperand normed_input(const Weights& weights);
  record::WideOperand fp8_rows(Use use, BufferId like);
  record::WideOperand residual_input(const ResidualLinear& op);
  Weights pack_layers();
  void emit_projection(const ProjectQkv& op, const record::ToHeads& heads);
  BufferId project_to_floats(const Weights& weights);
  void lower(const ProjectQkv& op);
  void lower(const GatedLinear& op);
  void lower(const ResidualLinear& op);
  void lower(const Unpatch& op);

  // image_lowering.cpp
  CudnnFilter cudnn_filter(const FilterShape& shape, const std::vector<uint16_t>& weights);
  void lower(const Convolution& op);
  void lower(const PatchEmbed& op);
  void lower(const VideoConvolution& op);
  void emit_cudnn_convolution(const VideoConvolution& op, BufferId input, const History& history);
  void lower(const ResizeVideo& op);

  const Network& network_;
  Stream& stream_;
  Constants& constants_;
  Workspace& workspace_;
  const States& states_;
  AdaLnTable& table_;
  const std::vector<KernelChoice>& choices_;

  LoweredNetwork lowered_;
  size_t index_ = 0;                 // of the operation in hand
  std::vector<Record> conversions_;  // of its outputs
  std::map<std::tuple<Use, int, int, Storage>, BufferId> scratch_;
  std::optional<record::Pending> pending_;
  record::WideOperand fp8_output_ = {};  // see KernelChoice
  std::shared_ptr<CudnnFilter::Library> cudnn_;
};

}  // namespace worldgen::gpu
