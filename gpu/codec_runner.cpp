#include "gpu/codec_runner.h"

#include <cuda_fp16.h>

#include <algorithm>
#include <stdexcept>

#include "gpu/support.h"

namespace worldgen::gpu {
namespace {

int padded(int channels) { return round_up(channels, kChannelPadding); }
Fp16 to_fp16(float value) { return __half_raw(__float2half_rn(value)).x; }
float from_fp16(Fp16 bits) { return __half2float(__half_raw{bits}); }

// Appends runs of `channels` values, each padded with zeros.
void append_padded(std::vector<Fp16>& to, std::span<const float> values, int channels) {
  for (size_t first = 0; first < values.size(); first += channels) {
    to.resize(to.size() + padded(channels));
    std::ranges::transform(values.subspan(first, channels), to.end() - padded(channels), to_fp16);
  }
}

void append_unpadded(std::vector<float>& to, std::span<const Fp16> values, int channels) {
  for (size_t first = 0; first < values.size(); first += padded(channels)) {
    to.resize(to.size() + channels);
    std::ranges::transform(values.subspan(first, channels), to.end() - channels, from_fp16);
  }
}

// cuDNN wants each output's inputs as (y, x, frame, channel).
std::vector<Fp16> filter_weights(const CodecLayer& layer) {
  const size_t taps = static_cast<size_t>(layer.kernel) * layer.kernel;
  const size_t reads = layer.frames_read(), channels = layer.input.channels;
  std::vector<Fp16> weights;
  std::vector<float> row(reads * taps * channels);
  for (int output = 0; output < layer.frames_written() * padded(layer.output.channels); ++output) {
    const int frame = output / padded(layer.output.channels);
    const int channel = output % padded(layer.output.channels);
    std::ranges::fill(row, 0.0F);
    if (channel < layer.output.channels) {
      layer.filter.read_row(static_cast<size_t>(frame) * layer.output.channels + channel, 0, row);
    }
    for (size_t i = 0; i < taps * reads; ++i) {
      append_padded(weights, std::span(row).subspan((i % reads * taps + i / reads) * channels, channels),
                    layer.input.channels);
    }
  }
  return weights;
}

Clip clip_of(Fp16* data, const ClipShape& shape) {
  return {data, shape.frames, {shape.height, shape.width, padded(shape.channels)}};
}

size_t frame_size(const ClipShape& shape) { return shape.pixels() * padded(shape.channels); }

}  // namespace

CodecRunner::CodecRunner(const Codec& codec, Stream& stream, Constants& constants)
    : codec_(codec),
      stream_(stream),
      downloads_(stream.limits()),
      clip_size_(codec_scratch_bytes(codec) / kCodecBuffers / sizeof(Fp16)),
      clips_(allocate_device(codec_scratch_bytes(codec))) {
  stream.clear(clips_.get(), codec_scratch_bytes(codec));
  const auto library = CudnnFilter::open(stream);
  const auto compile = [&](const CodecLayer& layer) {
    const ClipShape input = filter_input(layer);
    const FilterShape shape{input.frames, {input.height, input.width, input.channels},
                            layer.frames_written() * padded(layer.output.channels), layer.kernel,
                            layer.stride, true, layer.relu};
    std::vector<Fp16> bias;
    append_padded(bias, layer.filter.bias, layer.output.channels);
    const bool plain = !layer.relu && !layer.skip && std::ranges::count(bias, 0) == std::ssize(bias);
    return Layer{&layer, {library, shape, constants.upload(filter_weights(layer))},
                 plain ? nullptr : constants.upload(bias)};
  };
  for (const CodecLayer& layer : codec.encoder) encoder_.push_back(compile(layer));
  for (const CodecLayer& layer : codec.decoder) decoder_.push_back(compile(layer));
}

Fp16* CodecRunner::buffer(size_t index) const {
  return static_cast<Fp16*>(clips_.get()) + index * clip_size_;
}

Clip CodecRunner::run(std::span<const Layer> chain, Clip clip, Fp16* memory) {
  const Fp16* skipped = nullptr;
  const auto spare = [&] {
    size_t index = 0;
    while (buffer(index) == clip.data || buffer(index) == skipped) ++index;
    return buffer(index);
  };
  for (const auto& [layer, filter, bias] : chain) {
    if (layer->remembers) {
      if (clip.interleaved > 1) throw std::logic_error("a layer cannot remember grown frames");
      skipped = clip.data;
    }
    if (layer->frames_read() > 1 || layer->enlarge || clip.interleaved > 1) {
      const Clip arranged = clip_of(spare(), filter_input(*layer));
      launch_arrange_frames(stream_, {clip, arranged, layer->remembers ? memory : nullptr});
      clip = arranged;
    }
    if (layer->remembers) memory += frame_size(layer->input);
    Clip output = clip_of(spare(), layer->output);
    output.interleaved = layer->frames_written();
    filter.apply(clip.data, output.data, bias, layer->skip ? skipped : nullptr);
    clip = output;
  }
  return clip;
}

std::vector<float> CodecRunner::encode(std::span<const float> video, bool fresh, Fp16* memory) {
  memory += padded_memory_size(codec_.decoder);
  if (fresh) stream_.clear(memory, padded_memory_size(codec_.encoder) * sizeof(Fp16));
  auto* values = reinterpret_cast<float*>(buffer(1));
  stream_.copy(values, video.data(), video.size_bytes());
  const Clip pictures = clip_of(buffer(0), codec_.encoder.front().input);
  const ClipShape& shape = codec_.video;
  launch_fold_video(stream_, {pictures, codec_.fold, {shape.height, shape.width, shape.channels},
                              values, nullptr, nullptr});
  const ClipShape& output = codec_.encoder.back().output;
  std::vector<Fp16> stored(frame_size(output));
  stream_.copy(stored.data(), run(encoder_, pictures, memory).data, stored.size() * sizeof(Fp16));
  std::vector<float> latent;
  append_unpadded(latent, stored, output.channels);
  return latent;
}

std::vector<float> CodecRunner::read_decoder(const Fp16* memory) {
  std::vector<Fp16> stored(padded_memory_size(codec_.decoder));
  stream_.copy(stored.data(), memory, stored.size() * sizeof(Fp16));
  std::vector<float> values;
  std::span<const Fp16> rest = stored;
  for (const CodecLayer& layer : codec_.decoder) {
    if (!layer.remembers) continue;
    append_unpadded(values, rest.first(frame_size(layer.input)), layer.input.channels);
    rest = rest.subspan(frame_size(layer.input));
  }
  return values;
}

void CodecRunner::write_decoder(Fp16* memory, std::span<const float> values) {
  std::vector<Fp16> stored;
  for (const CodecLayer& layer : codec_.decoder) {
    if (!layer.remembers) continue;
    append_padded(stored, values.first(layer.input.frame_size()), layer.input.channels);
    values = values.subspan(layer.input.frame_size());
  }
  stream_.copy(memory, stored.data(), stored.size() * sizeof(Fp16));
}

void CodecRunner::prepare(size_t worlds, bool with_values) {
  const size_t size = codec_.video.size();
  if (worlds > room_) {
    room_ = 0;
    device_pixels_.reset();
    values_.reset();
    device_pixels_ = allocate_device(worlds * size);
    pixels_ = allocate_pinned(worlds * size);
    spoiled_ = allocate_pinned(worlds);
    room_ = worlds;
  }
  if (with_values && !values_) values_ = allocate_pinned(room_ * size * sizeof(float));
  worlds_ = worlds;
  with_values_ = with_values;
  std::fill_n(static_cast<uint8_t*>(spoiled_.get()), worlds, 0);
}

void CodecRunner::decode(Rows<float> latent, bool first, Fp16* memory, size_t world) {
  if (first) stream_.clear(memory, padded_memory_size(codec_.decoder) * sizeof(Fp16));
  Clip clip{};
  for (int feeds = first ? codec_.priming + 1 : 1; feeds > 0; --feeds) {
    clip = clip_of(buffer(0), codec_.decoder.front().input);
    launch_limit_latent(stream_, {latent, codec_.latent_limit, clip});
    clip = run(decoder_, clip, memory);
  }
  const ClipShape& video = codec_.video;
  launch_unfold_video(
      stream_, {clip, codec_.fold, {video.height, video.width, video.channels},
                with_values_ ? static_cast<float*>(values_.get()) + world * video.size() : nullptr,
                static_cast<uint8_t*>(device_pixels_.get()) + world * video.size(),
                static_cast<uint8_t*>(spoiled_.get()) + world});
}

void CodecRunner::start_download() {
  downloads_.follow(stream_);
  downloads_.start_copy(pixels_.get(), device_pixels_.get(), worlds_ * codec_.video.size());
}

StepOutput CodecRunner::finish_download(std::span<const float> latents) {
  downloads_.wait();
  const size_t size = worlds_ * codec_.video.size();
  return {{static_cast<const float*>(values_.get()), with_values_ ? size : 0},
          {static_cast<const uint8_t*>(pixels_.get()), size},
          latents,
          {static_cast<const uint8_t*>(spoiled_.get()), worlds_}};
}

}  // namespace worldgen::gpu
