#pragma once

// The one GEMM behind every linear layer and convolution:
// Output(Input · weightsᵀ + bias), with whatever those two fuse in. See gemm_parts.cuh.
//
// Every sum starts at the bias and takes the inputs 16 at a time, in order, whatever the tiling.
// So the tiling may follow the batch size without changing a bit. A GEMM may also be cut along
// its inputs into splits (blockIdx.y), whose number the batch must not change.

#include "gpu/runtime/stream.h"

#ifdef WORLDGEN_HOPPER
#include "gpu/kernels/gemm/warpgroup_gemm.cuh"
#else
#include "gpu/kernels/gemm/warp_gemm.cuh"
#endif

namespace worldgen::gpu {

template <int kWidth, int kWarpgroups>
using Int4Tile = Tile<kWidth, kWarpgroups, false, true>;

// Runs the GEMM with whichever of the compiled `Tiles` suits its shape.
template <typename... Tiles, typename Input, typename Output>
void launch_gemm(Stream& stream, const Weights& weights, int rows, const Input& input,
                 const Output& output, TileList<Tiles...> /*named*/ = {}) {
  const GemmShape shape{.rows = rows,
                        .columns = weights.matrix.rows,
                        .panels = weights.panels / input.splits(),
                        .splits = input.splits(),
                        .input = Input::kKind,
                        .resident_row_bytes = input.resident_row_bytes(),
                        .is_int4 = weights.is_int4()};
  const Tiling tiling = choose_tiling(shape, {Tiles::kSize...}, stream.limits());
  const Gemm<Input, Output> gemm{weights,      tiling, rows,  resident_bytes(shape, tiling),
                                 shape.panels, input,  output};
  const dim3 grid(block_count(shape, tiling) / shape.splits, shape.splits);
  const auto try_tile = [&](auto tile) {
    using Chosen = decltype(tile);
    if constexpr (Chosen::kCompiled) {
      if (!(tiling.tile == Chosen::kSize)) return;
      stream.launch(gemm_kernel<Chosen, Input, Output>,
                    {grid, Chosen::kThreads, shared_bytes(shape, tiling), Chosen::kPairs}, gemm);
    }
  };
  (try_tile(Tiles{}), ...);
}

}  // namespace worldgen::gpu
