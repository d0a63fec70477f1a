#include "apps/inspect/memory.h"

#include <algorithm>
#include <vector>

#include "core/cpu/stages/stages.h"
#include "gpu/lowering/kernel_choice.h"
#include "gpu/runtime/arena.h"

namespace worldgen::apps {
namespace {

MemoryNeed on_cpu(const Network& network) {
  const cpu::Kernels& kernels = cpu::best_kernels();
  const cpu::Footprint bytes =
      cpu::footprint_of({network, kernels, cpu::StateLayout(network, kernels)});
  return {bytes.weights_in_place + bytes.packed_weights, bytes.state, bytes.buffers};
}

// Each operation's matrix goes into the first of gpu::Arena's blocks that has room for it. What
// is left unused comes to a tenth of Wan's weights.
size_t weights_on_gpu(const Network& network, gpu::Precision precision) {
  constexpr size_t kPage = size_t{2} << 20;
  const std::vector<gpu::KernelChoice> choices = gpu::choose_kernels(network, precision);
  std::vector<size_t> room;
  size_t total = 0;
  for (size_t index = 0; index < choices.size(); ++index) {
    size_t bytes = 0;
    for (const Dense* layer : dense_layers(network.operations[index]))
      bytes += layer->int4 ? layer->stored_bytes()
                           : layer->weight_count() * (choices[index].fp8 ? 1 : 2);
    auto block = std::ranges::find_if(room, [&](size_t left) { return left >= bytes; });
    if (block == room.end()) {
      block = room.insert(block, std::max(2 * kPage, gpu::aligned_bytes(bytes, kPage)));
      total += *block;
    }
    *block -= bytes;
  }
  return total;
}

// A convolution's input is copied, in fp16, to be normed or enlarged. All share the memory for it.
size_t largest_copy_on_gpu(const Network& network) {
  size_t largest = 0;
  for (const Operation& operation : network.operations) {
    const auto* op = std::get_if<VideoConvolution>(&operation);
    if (op == nullptr) continue;
    const size_t copies = (op->norm ? 1 : 0) + (op->upsample ? 4 : 0);
    largest = std::max(largest, copies * network.buffer(op->input).size() * 2);
  }
  return largest;
}

MemoryNeed on_gpu(const Network& network, gpu::Precision precision) {
  gpu::check_precision(network, precision);
  const MemoryUse use = gpu::footprint_of(network, precision);
  return {weights_on_gpu(network, precision), use.caches,
          use.scratch + largest_copy_on_gpu(network)};
}

}  // namespace

MemoryNeed estimate_memory(const Model& model, const Sampling& sampling, int worlds,
                           const std::string& dtype, bool fp8_attention) {
  const auto one_sequence = [&](const Network& network, gpu::Precision precision = {}) {
    return dtype == "fp32" ? on_cpu(network) : on_gpu(network, precision);
  };
  const size_t sequences = worlds * sampling.sequences();
  MemoryNeed need = one_sequence(model.network(), {dtype == "fp8", fp8_attention});
  need.caches *= sequences;
  need.scratch *= sequences * model.chunk_size();
  const Schedule schedule = model.generation_schedule(sampling.steps, sampling.commit);
  for (const Pass& pass : schedule.passes) need.weights += pass.adaln.size() * sizeof(float);
  // An autoencoder takes one world at a time.
  if (const Autoencoder* autoencoder = model.autoencoder()) {
    const MemoryNeed decoder = one_sequence(autoencoder->decoder.network);
    need.weights += decoder.weights;
    need.caches += decoder.caches * worlds;
    need.scratch += decoder.scratch;
    // A GPU keeps a step's frames, as bytes, until the host takes them.
    if (dtype != "fp32")
      need.scratch += model.frame_shape().size() * model.frames_per_step() * worlds;
    if (model.picture() != nullptr) {
      const MemoryNeed encoder = one_sequence(autoencoder->encoder.network);
      need.weights += encoder.weights;
      need.scratch += encoder.scratch;
    }
  }
  return need;
}

}  // namespace worldgen::apps
