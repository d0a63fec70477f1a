// The operations from the sample to the first tokens.

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "gpu/compiler.h"
#include "gpu/cudnn_filter.h"

namespace worldgen::gpu {
namespace {

GroupNormView upload(Constants& constants, const std::optional<GroupNorm>& norm) {
  if (!norm) return {};
  return {constants.upload(norm->weight), constants.upload(norm->bias), norm->groups,
          norm->epsilon};
}

std::vector<PatchPlace> patch_places(const ImageShape& shape, int patch, int pixel_stride) {
  std::vector<PatchPlace> places;
  for (int y = 0; y < shape.height; ++y) {
    for (int x = 0; x < shape.width; ++x) {
      places.push_back({y / patch * (shape.width / patch) + x / patch,
                        (y % patch * patch + x % patch) * pixel_stride});
    }
  }
  return places;
}

// What is added to each token: a patch's position, or the whole of an extra token.
Rows<const float> upload_addends(const Compiler& c, const PatchEmbed& operation) {
  const int features = operation.dense.outputs();
  std::vector<float> plain = operation.positions;
  plain.resize(static_cast<size_t>(c.program.tokens) * features - operation.extra_tokens.size());
  plain.insert(plain.end(), operation.extra_tokens.begin(), operation.extra_tokens.end());
  const int stride = round_up(features, kPanelColumns);
  std::vector<float> padded(static_cast<size_t>(c.program.tokens) * stride);
  for (int token = 0; token < c.program.tokens; ++token) {
    std::copy_n(Rows<const float>{plain.data(), features}.at(token, 0), features,
                Rows<float>{padded.data(), stride}.at(token, 0));
  }
  return {c.constants.upload(padded), stride};
}

using ImageFunction =
    std::function<void(Stream& stream, Rows<Bf16> input, Rows<Bf16> output, int lanes)>;

// For filters too wide for convolution.cu.
ImageFunction cudnn_convolution(const Compiler& c, const Convolution& operation, ImageShape input) {
  const int inputs = round_up(input.channels, kChannelPadding);
  const int outputs = round_up(operation.filter.outputs(), kChannelPadding);
  std::vector<Bf16> weights;
  for (int output = 0; output < operation.filter.outputs(); ++output) {
    const std::vector<Bf16> row = padded_row(operation.filter, output, input.channels);
    weights.insert(weights.end(), row.begin(), row.end());
  }
  weights.resize(static_cast<size_t>(outputs) * operation.kernel * operation.kernel * inputs);
  const CudnnFilter filter(CudnnFilter::open(c.stream),
                           {1, {input.height, input.width, inputs}, outputs, operation.kernel},
                           c.constants.upload(weights));
  const float* bias = c.constants.upload_padded(operation.filter.bias, outputs);
  return [=](Stream& stream, Rows<Bf16> from, Rows<Bf16> to, int lanes) {
    for (int lane = 0; lane < lanes; ++lane) {
      filter.apply(from.at(lane * input.pixels(), 0), to.at(lane * input.pixels(), 0));
    }
    launch_bias_silu(stream, {to, lanes * input.pixels(), bias});
  };
}

}  // namespace

Launch compile(const Compiler& c, const Convolution& operation) {
  const ImageShape shape = c.image_shape(operation.input);
  const BufferId input = operation.input;
  const BufferId output = operation.output;
  const int kernel = operation.kernel;
  if (input == c.program.sample) {
    if (operation.norm) throw std::logic_error("the CUDA back end cannot norm the sample");
    const Weights weights = c.constants.pack({&operation.filter}, shape.channels);
    return [=](const DevicePass& pass, const Batch& batch) {
      launch_convolution(c.stream, weights,
                         {Rows<Bf16>{}, c.workspace.floats(input), pass.cache_only, shape, kernel,
                          batch.lane_count, c.workspace.image(output)});
    };
  }

  ImageFunction convolve;
  if (std::getenv("WORLDGEN_CUDNN_STEM") == nullptr &&
      convolution_fits(c.stream.limits(), kernel, shape.channels)) {
    const Weights weights = c.constants.pack({&operation.filter}, shape.channels);
    convolve = [=](Stream& stream, Rows<Bf16> from, Rows<Bf16> to, int lanes) {
      launch_convolution(stream, weights, {from, Rows<float>{}, false, shape, kernel, lanes, to});
    };
  } else {
    convolve = cudnn_convolution(c, operation, shape);
  }
  const GroupNormView norm = upload(c.constants, operation.norm);
  const BufferId normed =
      operation.norm ? c.workspace.add(c.workspace.shape(input), Storage::kImage) : input;
  return [=](const DevicePass& /*pass*/, const Batch& batch) {
    if (normed != input) {
      launch_norm_image(c.stream, {c.workspace.image(input), shape, norm, batch,
                                   c.workspace.image(normed), Panels{}, nullptr});
    }
    convolve(c.stream, c.workspace.image(normed), c.workspace.image(output), batch.lane_count);
  };
}

Launch compile(const Compiler& c, const PatchEmbed& operation, NormAheadOf next_norm) {
  const ImageShape shape = c.image_shape(operation.input);
  const int patch = operation.patch;
  const int pixel_stride = round_up(shape.channels, kChannelPadding);
  const BufferId patches =
      c.workspace.add({c.program.tokens, 1, patch * patch * pixel_stride}, Storage::kPanels);
  return [=, next_norm = std::move(next_norm), input = operation.input, output = operation.output,
          norm = upload(c.constants, operation.norm),
          places = c.constants.upload(patch_places(shape, patch, pixel_stride)),
          addends = upload_addends(c, operation),
          weights = c.constants.pack({&operation.dense}, shape.channels)](const DevicePass& pass,
                                                                          const Batch& batch) {
    if (input == c.program.sample) {
      launch_gather_patches(
          c.stream, {c.workspace.floats(input), shape, pass.cache_only && !c.program.codec, batch,
                     c.workspace.panels(patches), places});
    } else {
      launch_norm_image(c.stream, {c.workspace.image(input), shape, norm, batch, Rows<Bf16>{},
                                   c.workspace.panels(patches), places});
    }
    launch_embed(c.stream, weights, c.workspace.panels(patches),
                 {c.workspace.floats(output), addends, shape.pixels() / (patch * patch),
                  next_norm ? next_norm(pass) : NormAhead{}, batch});
  };
}

}  // namespace worldgen::gpu
