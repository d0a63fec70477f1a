// The operations that read images and video.

#include <cuda_fp16.h>

#include <algorithm>
#include <cstdlib>

#include "gpu/lowering/lowering.h"

namespace worldgen::gpu {
namespace {

int padded(int channels) { return round_up(channels, kChannelPadding); }

GroupNormView upload(Constants& constants, const std::optional<GroupNorm>& norm) {
  if (!norm) return {};
  return {constants.upload(norm->weight), constants.upload(norm->bias), norm->groups,
          norm->epsilon};
}

std::vector<PatchPlace> patch_places(const ImageShape& shape, int patch) {
  std::vector<PatchPlace> places;
  for (int y = 0; y < shape.height; ++y) {
    for (int x = 0; x < shape.width; ++x) {
      places.push_back({y / patch * (shape.width / patch) + x / patch,
                        (y % patch * patch + x % patch) * padded(shape.channels)});
    }
  }
  return places;
}

// What is added to each token: a patch's position, or the whole of an extra token.
Rows<const float> upload_addends(Constants& constants, const PatchEmbed& op, int tokens) {
  const int features = op.dense.outputs(), stride = round_up(features, kPanelColumns);
  std::vector<float> plain = op.positions;
  plain.resize(static_cast<size_t>(tokens) * features - op.extra_tokens.size());
  plain.insert(plain.end(), op.extra_tokens.begin(), op.extra_tokens.end());
  std::vector<float> rows(static_cast<size_t>(tokens) * stride);
  for (int token = 0; token < tokens; ++token) {
    std::copy_n(Rows<const float>{plain.data(), features}.at(token, 0), features,
                Rows<float>{rows.data(), stride}.at(token, 0));
  }
  return {constants.upload(rows), stride};
}

// Appends runs of `channels` values, each padded with zeros.
void append_padded(std::vector<Fp16>& to, std::span<const float> values, int channels) {
  for (size_t first = 0; first < values.size(); first += channels) {
    to.resize(to.size() + padded(channels));
    std::ranges::transform(values.subspan(first, channels), to.end() - padded(channels),
                           [](float value) { return __half_raw(__float2half_rn(value)).x; });
  }
}

// cuDNN wants each output's inputs as (y, x, frame, channel).
std::vector<Fp16> filter_weights(const VideoConvolution& op, int inputs, int outputs) {
  const size_t taps = static_cast<size_t>(op.kernel) * op.kernel, reads = op.frames_read;
  std::vector<Fp16> weights;
  std::vector<float> row(reads * taps * inputs);
  for (int output = 0; output < op.frames_written * padded(outputs); ++output) {
    const int frame = output / padded(outputs), channel = output % padded(outputs);
    std::ranges::fill(row, 0.0F);
    if (channel < outputs)
      op.dense.read_row(static_cast<size_t>(frame) * outputs + channel, 0, row);
    for (size_t i = 0; i < taps * reads; ++i) {
      append_padded(
          weights, std::span(row).subspan((i % reads * taps + i / reads) * inputs, inputs), inputs);
    }
  }
  return weights;
}

// The tile of video_convolution.cu for this filter, or 0 if it is left to cuDNN.
int window_tile(const VideoConvolution& op, const History& history) {
  const bool reads_three = op.history && history.reads == 3 && history.advance == 1;
  if (op.kernel != 3 || op.stride != 1 || op.frames_written != 1 || op.relu ||
      (op.frames_read != 1 && !reads_three))
    return 0;
  if (op.dense.outputs() % kWideVideoTile == 0) return kWideVideoTile;
  return reads_three && op.dense.outputs() <= kChannelPadding ? kNarrowVideoTile : 0;
}

// See ConvolveVideo.
std::vector<Fp16> window_weights(const VideoConvolution& op, int inputs, int tile) {
  constexpr size_t kTaps = 9;
  const size_t runs = padded(inputs) / kChannelPadding, tap_size = size_t{kChannelPadding} * tile;
  const size_t tile_size = op.frames_read * runs * kTaps * tap_size;
  std::vector<Fp16> weights(divide_up(op.dense.outputs(), tile) * tile_size);
  std::vector<float> row(op.dense.inputs());
  for (int output = 0; output < op.dense.outputs(); ++output) {
    op.dense.read_row(output, 0, row);
    for (size_t tap = 0; tap < op.frames_read * kTaps; ++tap) {
      for (int input = 0; input < inputs; ++input) {
        const size_t step = tap / kTaps * runs + input / kChannelPadding;
        weights[output / tile * tile_size + (step * kTaps + tap % kTaps) * tap_size +
                window_weight_index(output % tile, input % kChannelPadding)] =
            __half_raw(__float2half_rn(row[tap * inputs + input])).x;
      }
    }
  }
  return weights;
}

}  // namespace

CudnnFilter Lowering::cudnn_filter(const FilterShape& shape, const std::vector<uint16_t>& weights) {
  if (!cudnn_) cudnn_ = CudnnFilter::open(stream_);
  return {cudnn_, shape, constants_.upload(weights)};
}

void Lowering::lower(const Convolution& op) {
  const ImageShape shape = workspace_.image_shape(op.input);
  const bool from_floats = holds_floats(workspace_.storage(op.input)) && !op.norm;
  const bool tiled = convolution_fits(stream_.limits(), op.kernel, shape.channels) &&
                     (from_floats || std::getenv("WORLDGEN_CUDNN_STEM") == nullptr);
  BufferId input = tiled && from_floats ? op.input : read_as(op.input, Storage::kImage);
  if (op.norm) {
    const BufferId normed = workspace_.add(network_.buffer(op.input), Storage::kImage);
    emit(record::Regroup{std::exchange(input, normed), normed, upload(constants_, op.norm),
                         nullptr});
  }
  const BufferId output = write_as(op.output, Storage::kImage);
  if (tiled)
    return emit(record::TileConvolution{input, output, constants_.pack({&op.dense}, shape.channels),
                                        op.kernel});

  const int inputs = padded(shape.channels), outputs = padded(op.dense.outputs());
  std::vector<Bf16> weights;
  for (int i = 0; i < op.dense.outputs(); ++i) {
    const std::vector<Bf16> row = padded_row(op.dense, i, shape.channels);
    weights.insert(weights.end(), row.begin(), row.end());
  }
  weights.resize(static_cast<size_t>(outputs) * op.kernel * op.kernel * inputs);
  emit(record::CudnnConvolution{
      .input = input,
      .output = output,
      .filter = cudnn_filter({1, {shape.height, shape.width, inputs}, outputs, op.kernel}, weights),
      .silu_bias = constants_.upload_padded(op.dense.bias, outputs)});
}

void Lowering::lower(const PatchEmbed& op) {
  const ImageShape shape = workspace_.image_shape(op.input);
  const int tokens = workspace_.shape(op.output).rows();
  const BufferId patches =
      workspace_.add({tokens, 1, op.patch * op.patch * padded(shape.channels)}, Storage::kPanels);
  const bool from_floats = holds_floats(workspace_.storage(op.input)) && !op.norm;
  emit(record::Regroup{from_floats ? op.input : read_as(op.input, Storage::kImage), patches,
                       upload(constants_, op.norm),
                       constants_.upload(patch_places(shape, op.patch))});
  const std::optional<int> scale = choice().next_scale;
  emit(record::Gemm<record::ToTokens>{
      {write_as(op.output, Storage::kFloatRows), upload_addends(constants_, op, tokens),
       shape.pixels() / (op.patch * op.patch),
       scale ? std::optional(next_norm(op.output, *scale)) : std::nullopt},
      constants_.pack({&op.dense}, shape.channels),
      patches});
}

void Lowering::lower(const VideoConvolution& op) {
  const BufferShape& in = network_.buffer(op.input);
  BufferId input =
      read_as(op.input, Storage::kVideo, op.norm ? 1 : workspace_.interleaved(op.input));
  if (op.norm) {
    const BufferId normed = workspace_.add(in, Storage::kVideo, 1, {0, index_, index_});
    emit(record::NormPixels{std::exchange(input, normed), normed,
                            constants_.upload_padded(op.norm->weight, padded(in.channels)),
                            op.norm->silu});
  }
  const History history = {nullptr, op.history ? states_.tensor_offset(*op.history) : 0,
                           op.frames_read, network_.frames_advanced(op),
                           op.history ? op.start : StreamStart::kAllFrames};
  const int tile = stream_.limits().hopper && history.start < StreamStart::kPassed
                       ? window_tile(op, history)
                       : 0;
  if (tile == 0) return emit_cudnn_convolution(op, input, history);
  emit(record::WindowConvolution{
      input, write_as(op.output, Storage::kVideo),
      op.addend ? std::optional(read_as(*op.addend, Storage::kVideo)) : std::nullopt, history,
      constants_.upload(window_weights(op, in.channels, tile)),
      constants_.upload_padded(op.dense.bias, round_up(op.dense.outputs(), tile)), tile});
  if (op.history) emit(record::Arrange{input, std::nullopt, history});
}

void Lowering::emit_cudnn_convolution(const VideoConvolution& op, BufferId input,
                                      const History& history) {
  const BufferShape &in = network_.buffer(op.input), &out = network_.buffer(op.output);
  const int factor = op.upsample ? 2 : 1;
  // What the filter reads, with the frames that go together side by side.
  const BufferShape arranged{.height = in.height * factor,
                             .width = in.width * factor,
                             .channels = op.frames_read * padded(in.channels),
                             .frames = out.frames / op.frames_written};
  BufferId read = input;
  if (op.frames_read > 1 || op.upsample || workspace_.interleaved(input) > 1) {
    read = workspace_.add(arranged, Storage::kVideo, 1, {0, index_, index_});
    emit(record::Arrange{input, read, history});
  }
  const FilterShape shape{arranged.frames,
                          {arranged.height, arranged.width, arranged.channels},
                          op.frames_written * padded(out.channels),
                          op.kernel,
                          op.stride,
                          true,
                          op.relu};
  std::vector<Fp16> bias;
  append_padded(bias, op.dense.bias, out.channels);
  const bool plain = !op.relu && !op.addend && std::ranges::count(bias, 0) == std::ssize(bias);
  const BufferId output = write_as(op.output, Storage::kVideo, op.frames_written);
  emit(record::CudnnConvolution{
      read, output, cudnn_filter(shape, filter_weights(op, in.channels, out.channels)),
      plain ? nullptr : constants_.upload(bias),
      op.addend ? std::optional(read_as(*op.addend, Storage::kVideo, op.frames_written))
                : std::nullopt});
  if (history.start >= StreamStart::kPassed) emit(record::PassFirstFrame{{input, output, history}});
}

void Lowering::lower(const ResizeVideo& op) {
  emit(record::Resize{{read_as(op.input, op.to_video ? Storage::kVideo : Storage::kFloats),
                       write_as(op.output, op.to_video ? Storage::kFloats : Storage::kVideo),
                       op.fold, op.to_video}});
}

}  // namespace worldgen::gpu
