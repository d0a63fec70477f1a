#pragma once

// For comparing a family with the outputs of its original code.

#include <span>
#include <string>
#include <vector>

#include "gpu/lowering/kernel_choice.h"
#include "tests/backend/device.h"

namespace worldgen::test {

using Floats = std::vector<float>;

constexpr double kFp8Tolerance = 0.15;
// That of `worldgen check`. Waypoint's control layers have no gate to damp their rounding.
constexpr double kFp8ThroughoutTolerance = 0.25;
constexpr gpu::Precision kFp8Linear = {true, false}, kFp8Attention = {false, true},
                         kFp8Throughout = {true, true};

// Of a tensor that ends in [channels, height, width].
Floats channels_last(const Tensor& tensor);
Floats video_of_bytes(const Tensor& bytes, int repeats = 1);
void append(Floats& to, std::span<const float> more);

// By max |error| / max |expected|.
void check_close(const std::string& name, std::span<const float> actual,
                 std::span<const float> expected, double tolerance = frame_tolerance());

// Feeds a stream of items, one after another in `inputs`, to half of an autoencoder.
Floats run_stream(const StreamingNetwork& half, std::span<const float> inputs);

// The largest error of the last picture, in levels out of 255.
float worst_level(std::span<const uint8_t> actual, const Tensor& expected);

// It throws on a card without fp8. There, leave its cases out with --test-case-exclude='*fp8*'.
Engine fp8_engine(const std::shared_ptr<const Model>& model, gpu::Precision precision = kFp8Linear);

}  // namespace worldgen::test
