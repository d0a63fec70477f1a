#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/cpu/linear.h"

namespace worldgen::cpu {

// Runs a program's codec for one world at a time. Clips are [frames, H, W, C], without padding.
class CodecRunner {
 public:
  CodecRunner(const Machine& machine, ThreadPool& pool);

  static size_t scratch_bytes(const Codec& codec);
  size_t weight_bytes() const;

  std::vector<float> encode(std::span<const float> video, std::span<float> memory);
  // A world's `first` latent clears the memory and primes it.
  void decode(const float* latent, bool first, std::span<float> memory, float* video,
              uint8_t* pixels);

 private:
  // From clip_ to clip_.
  void run(std::span<const CodecLayer> chain, std::span<const Linear> filters, float* memory);
  void convolve(const CodecLayer& layer, const Linear& filter, const float* remembered);

  const Machine& machine_;
  const Codec& codec_;
  ThreadPool& pool_;
  std::vector<Linear> encoder_, decoder_;
  Floats clip_, next_clip_, skipped_;
};

}  // namespace worldgen::cpu
