#pragma once

// What is known of a program's life on a GPU from its shapes alone, with no CUDA at hand.

#include <span>

#include "gpu/loader.h"

namespace worldgen::gpu {

// Whether the program has large layers, which take the kernels of wide_operations.cpp.
bool is_wide(const Program& program);
bool multiplies_in_fp8(const Program& program, size_t index, Precision precision);

// Throws Unavailable, naming each thing in the program that the CUDA back end has no kernel for.
// Throws InputError if the precision means nothing for the program.
void check_supported(const Program& program, Precision precision = Precision::kBf16);

// What one world needs, but for padding and other small parts.
MemoryUse footprint_of(const Program& program, Precision precision);
double mean_weight_bytes(const Program& program, Precision precision);

// A codec's sizes, in fp16 with padded channels. A world's memory is the decoder's, then the
// encoder's.
constexpr size_t kCodecBuffers = 3;
ClipShape filter_input(const CodecLayer& layer);  // with the frames that it reads side by side
size_t padded_memory_size(std::span<const CodecLayer> chain);
size_t codec_memory_size(const Codec& codec);
size_t codec_scratch_bytes(const Codec& codec);

}  // namespace worldgen::gpu
