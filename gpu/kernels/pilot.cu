// The two ends of a pilot's decoder.

#include <algorithm>

#include "gpu/kernels/pilot.h"
#include "gpu/kernels/primitives.cuh"

namespace worldgen::gpu {
namespace {

constexpr int kThreads = 256;

// blockIdx is (part of the prefix, world). It is the first kernel of its graph.
__global__ void __launch_bounds__(kThreads) gather_prefix(const __grid_constant__ PilotBatch job) {
  __shared__ const float* seen;
  __shared__ int oldest_slot;
  release_next_kernel();
  if (threadIdx.x == 0) {
    seen = job.orders[blockIdx.y].seen;
    oldest_slot = job.orders[blockIdx.y].oldest_slot;
  }
  __syncthreads();
  const PilotLayout& layout = job.layout;
  const int size = layout.input_size();
  float* inputs = job.inputs.at(blockIdx.y * layout.prefix(), 0);
  for (int i = blockIdx.x * kThreads + threadIdx.x; i < layout.prefix() * size;
       i += gridDim.x * kThreads) {
    inputs[i] = seen == nullptr ? 0 : layout.prefix_input(seen, oldest_slot, i / size, i % size);
  }
}

// A warp for each world. Its threads all pick the same token, and then share the writing.
__global__ void __launch_bounds__(32) pick_tokens(const __grid_constant__ PickTokens job) {
  const PilotLayout& layout = job.layout;
  const PlanOrder& order = job.orders[blockIdx.x];
  const PlanTargets targets = order.targets;
  const float temperature = order.temperature;
  const float uniform = pilot_uniform(order.seed, order.index + job.place);
  const int given = order.given[job.place];
  // In this order, as attention and retention read earlier tokens' results before they wait.
  await_inputs();
  release_next_kernel();

  const int lanes = job.place == 0 ? layout.prefix() : 1;
  const float* logits = job.logits.at((blockIdx.x + 1) * lanes - 1, 0);
  const PickedToken picked = pick_token(logits, layout.vocabulary, temperature, uniform, given);
  for (int i = threadIdx.x; i < layout.input_size(); i += 32) {
    *job.inputs.at(blockIdx.x, i) = layout.token_input(picked.token, i);
  }
  if (targets.plan == nullptr) return;
  for (int i = threadIdx.x; i < layout.vocabulary; i += 32) {
    targets.logits[job.place * layout.vocabulary + i] = logits[i];
  }
  if (threadIdx.x > 0) return;
  const Choice choice{job.actions[picked.token], picked.log_probability};
  targets.plan[job.place] = choice;
  targets.host_plan[job.place] = choice;
}

}  // namespace

void launch_gather_prefix(Stream& stream, const PilotBatch& batch) {
  // Every block reads its order over PCIe, so there are only as many as fill the device.
  const int parts = std::min(divide_up(batch.layout.prefix() * batch.layout.input_size(), kThreads),
                             divide_up(4 * stream.limits().multiprocessors, batch.worlds));
  stream.launch(gather_prefix, {dim3(parts, batch.worlds), kThreads}, batch);
}

void launch_pick_tokens(Stream& stream, const PickTokens& arguments) {
  stream.launch(pick_tokens, {dim3(arguments.worlds), 32}, arguments);
}

}  // namespace worldgen::gpu
