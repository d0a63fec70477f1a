#include "tests/backend/golden.h"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/pixels.h"
#include "core/models/common/state_dict.h"
#include "gpu/loader.h"

namespace worldgen::test {

Floats channels_last(const Tensor& tensor) {
  const auto last = tensor.shape().rbegin();
  return transposed(tensor, last[2], last[1] * last[0]);
}

Floats video_of_bytes(const Tensor& bytes, int repeats) {
  Floats video;
  for (int i = 0; i < repeats; ++i) {
    for (const float byte : bytes.floats()) video.push_back(sample_from_byte(byte));
  }
  return video;
}

void append(Floats& to, std::span<const float> more) {
  to.insert(to.end(), more.begin(), more.end());
}

void check_close(const std::string& name, std::span<const float> actual,
                 std::span<const float> expected, double tolerance) {
  INFO(name);
  REQUIRE(actual.size() == expected.size());
  float error = 0, largest = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    error =
        std::isfinite(actual[i]) ? std::max(error, std::abs(actual[i] - expected[i])) : INFINITY;
    largest = std::max(largest, std::abs(expected[i]));
  }
  fmt::print("{:<32} {:.1e}\n", name, error / largest);
  CHECK(error / largest <= tolerance);
}

Floats run_stream(const StreamingNetwork& half, std::span<const float> inputs) {
  const Network& network = half.network;
  const size_t in = network.buffer(*network.input(0)).size(), out = network.buffers.back().size();
  const std::unique_ptr<Backend> device = make_backend(network);
  StreamRunner runner(half, *device);
  const std::unique_ptr<SequenceState> state = runner.new_state();
  Floats outputs(inputs.size() / in * out, NAN);
  for (size_t i = 0; i * in < inputs.size(); ++i)
    runner.run(*state, {&inputs[i * in]}, {&outputs[i * out]});
  device->wait();
  return outputs;
}

float worst_level(std::span<const uint8_t> actual, const Tensor& expected) {
  const Floats levels = expected.floats();
  actual = actual.last(levels.size());
  float worst = 0;
  for (size_t i = 0; i < actual.size(); ++i)
    worst = std::max(worst, std::abs(static_cast<float>(actual[i]) - levels[i]));
  return worst;
}

Engine fp8_engine(const std::shared_ptr<const Model>& model, gpu::Precision precision) {
  return {model, gpu::make_backend(model->network(), 0, precision)};
}

}  // namespace worldgen::test
