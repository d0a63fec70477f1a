#include "gpu/compiled_program.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "gpu/cudnn_convolution.h"

namespace worldgen::gpu {

CompiledProgram::CompiledProgram(const Program& program, Stream& stream, Constants& constants,
                                 Workspace& workspace, const Caches& caches)
    : program_(program),
      stream_(stream),
      constants_(constants),
      workspace_(workspace),
      caches_(caches) {
  for (const Operation& operation : program.operations) {
    launches_.push_back(std::visit([this](const auto& each) { return compile(each); }, operation));
  }
}

int CompiledProgram::place_modulation(int offset, int size) {
  modulation_vectors_.push_back({offset, size, modulation_stride_});
  return std::exchange(modulation_stride_, modulation_stride_ + round_up(size, kPanelColumns));
}

DevicePass CompiledProgram::upload(const Pass& pass) {
  std::vector<float> table(static_cast<size_t>(program_.actions) *
                           static_cast<size_t>(modulation_stride_));
  const Rows<const float> from{pass.modulation.data(), program_.modulation_width};
  const Rows<float> to{table.data(), modulation_stride_};
  for (int action = 0; action < program_.actions; ++action) {
    for (const auto& [offset, size, place] : modulation_vectors_) {
      std::copy_n(from.at(action, offset), size, to.at(action, place));
    }
  }
  return {constants_.upload(table), pass.step_size, pass.cache_only};
}

GroupNormView CompiledProgram::upload(const std::optional<GroupNorm>& norm) {
  if (!norm) return {};
  return {constants_.upload(norm->weight), constants_.upload(norm->bias), norm->groups,
          norm->epsilon};
}

ImageShape CompiledProgram::image_shape(BufferId buffer) const {
  const BufferShape& shape = workspace_.shape(buffer);
  return {shape.height, shape.width, shape.channels};
}

CompiledProgram::InputOf CompiledProgram::normed_input(BufferId buffer, const ModulatedNorm& norm) {
  const int features = workspace_.shape(buffer).channels;
  const int scale = place_modulation(norm.scale, features);
  const int shift = place_modulation(norm.shift, features);
  return [=, this](const DevicePass& pass, const Batch& batch) {
    return NormedInput{workspace_.floats(buffer),
                       features,
                       norm.epsilon,
                       norm.kind == NormKind::kLayer,
                       modulation(pass, scale),
                       modulation(pass, shift),
                       batch};
  };
}

CompiledProgram::Launch CompiledProgram::compile(const Convolution& operation) {
  const ImageShape shape = image_shape(operation.input);
  const BufferId input = operation.input;
  const BufferId output = operation.output;
  const int kernel = operation.kernel;
  if (input == program_.sample) {
    if (operation.norm) throw std::logic_error("the CUDA back end cannot norm the sample");
    const Weights weights = constants_.pack({&operation.filter}, shape.channels);
    return [=, this](const DevicePass& pass, const Batch& batch) {
      launch_convolution(stream_, weights,
                         {Rows<Bf16>{}, workspace_.floats(input), pass.cache_only, shape, kernel,
                          batch.lane_count, workspace_.image(output)});
    };
  }

  ImageFunction convolve;
  if (std::getenv("WORLDGEN_CUDNN_STEM") == nullptr &&
      convolution_fits(stream_.limits(), kernel, shape.channels)) {
    const Weights weights = constants_.pack({&operation.filter}, shape.channels);
    convolve = [=](Stream& stream, Rows<Bf16> from, Rows<Bf16> to, int lanes) {
      launch_convolution(stream, weights, {from, Rows<float>{}, false, shape, kernel, lanes, to});
    };
  } else {
    convolve = make_cudnn_convolution(operation, shape, stream_, constants_);
  }
  const GroupNormView norm = upload(operation.norm);
  const BufferId normed =
      operation.norm ? workspace_.add(workspace_.shape(input), Storage::kImage) : input;
  return [=, this](const DevicePass& /*pass*/, const Batch& batch) {
    if (normed != input) {
      launch_norm_image(stream_, {workspace_.image(input), shape, norm, batch,
                                  workspace_.image(normed), Panels{}, nullptr});
    }
    convolve(stream_, workspace_.image(normed), workspace_.image(output), batch.lane_count);
  };
}

CompiledProgram::Launch CompiledProgram::compile(const PatchEmbed& operation) {
  const ImageShape shape = image_shape(operation.input);
  const int patch = operation.patch;
  const int pixel_stride = round_up(shape.channels, kChannelPadding);
  std::vector<PatchPlace> places;
  for (int y = 0; y < shape.height; ++y) {
    for (int x = 0; x < shape.width; ++x) {
      places.push_back({y / patch * (shape.width / patch) + x / patch,
                        (y % patch * patch + x % patch) * pixel_stride});
    }
  }
  const int patch_count = shape.pixels() / (patch * patch);
  const int features = operation.dense.outputs();
  const int stride = round_up(features, kPanelColumns);
  std::vector<float> extra(static_cast<size_t>(program_.tokens - patch_count) *
                           static_cast<size_t>(stride));
  for (int token = 0; token < program_.tokens - patch_count; ++token) {
    std::copy_n(Rows<const float>{operation.extra_tokens.data(), features}.at(token, 0), features,
                Rows<float>{extra.data(), stride}.at(token, 0));
  }

  const BufferId patches =
      workspace_.add({program_.tokens, 1, patch * patch * pixel_stride}, Storage::kPanels);
  return [=, this, input = operation.input, output = operation.output,
          norm = upload(operation.norm), device_places = constants_.upload(places),
          extra_tokens = Rows<const float>{constants_.upload(extra), stride},
          weights = constants_.pack({&operation.dense}, shape.channels)](const DevicePass& /*pass*/,
                                                                         const Batch& batch) {
    launch_norm_image(stream_, {workspace_.image(input), shape, norm, batch, Rows<Bf16>{},
                                workspace_.panels(patches), device_places});
    launch_embed(stream_, weights, workspace_.panels(patches),
                 {workspace_.floats(output), extra_tokens, patch_count, batch});
  };
}

CompiledProgram::Launch CompiledProgram::compile(const ProjectQkv& operation) {
  if (!has_fast_heads(program_.head_size) && !projected_) {
    projected_ =
        workspace_.add({program_.tokens, 1, operation.dense.outputs()}, Storage::kFloatRows);
  }
  return [this, weights = constants_.pack({&operation.dense}),
          input = normed_input(operation.input, operation.norm), queries = operation.queries,
          layer = caches_.layer(operation.layer)](const DevicePass& pass, const Batch& batch) {
    launch_qkv(stream_, weights, input(pass, batch),
               {workspace_.panels(queries), layer, batch,
                projected_ ? workspace_.floats(*projected_) : Rows<float>{}});
  };
}

CompiledProgram::Launch CompiledProgram::compile(const Attend& operation) {
  return [this, operation](const DevicePass& /*pass*/, const Batch& batch) {
    launch_attention(stream_,
                     {workspace_.panels(operation.queries), workspace_.panels(operation.output),
                      caches_.layer(operation.layer), batch});
  };
}

CompiledProgram::Launch CompiledProgram::compile(const GatedLinear& operation) {
  return [this, weights = constants_.pack({&operation.value, &operation.gate}),
          input = normed_input(operation.input, operation.norm),
          output = operation.output](const DevicePass& pass, const Batch& batch) {
    launch_gated(stream_, weights, input(pass, batch), workspace_.panels(output));
  };
}

CompiledProgram::Launch CompiledProgram::compile(const ResidualLinear& operation) {
  return [this, weights = constants_.pack({&operation.dense}), input = operation.input,
          residual = operation.residual,
          gate = place_modulation(operation.gate, operation.dense.outputs())](
             const DevicePass& pass, const Batch& batch) {
    launch_residual(stream_, weights, workspace_.panels(input),
                    {workspace_.floats(residual), modulation(pass, gate), batch});
  };
}

CompiledProgram::Launch CompiledProgram::compile(const Unpatch& operation) {
  return [this, weights = constants_.pack({&operation.dense}),
          input = normed_input(operation.input, operation.norm), output = operation.output,
          patch = operation.patch](const DevicePass& pass, const Batch& batch) {
    launch_unpatch(stream_, weights, input(pass, batch),
                   {workspace_.floats(output), image_shape(output), patch, batch});
  };
}

}  // namespace worldgen::gpu
