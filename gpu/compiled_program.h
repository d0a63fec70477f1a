#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/program.h"
#include "gpu/caches.h"
#include "gpu/kernels/launches.h"
#include "gpu/workspace.h"

namespace worldgen::gpu {

struct DevicePass {
  const float* modulation = nullptr;
  float step_size = 0;
  bool cache_only = false;
};

// A program's operations as kernel launches, with their weights packed on the device.
class CompiledProgram {
 public:
  CompiledProgram(const Program& program, Stream& stream, Constants& constants,
                  Workspace& workspace, const Caches& caches);

  DevicePass upload(const Pass& pass);
  void launch(size_t operation, const DevicePass& pass, const Batch& batch) const {
    launches_.at(operation)(pass, batch);
  }

 private:
  using Launch = std::function<void(const DevicePass& pass, const Batch& batch)>;
  using InputOf = std::function<NormedInput(const DevicePass& pass, const Batch& batch)>;

  Launch compile(const Convolution& operation);
  Launch compile(const PatchEmbed& operation);
  Launch compile(const ProjectQkv& operation);
  Launch compile(const Attend& operation);
  Launch compile(const GatedLinear& operation);
  Launch compile(const ResidualLinear& operation);
  Launch compile(const Unpatch& operation);

  InputOf normed_input(BufferId buffer, const ModulatedNorm& norm);
  GroupNormView upload(const std::optional<GroupNorm>& norm);
  ImageShape image_shape(BufferId buffer) const;
  // Gives a vector of the modulation row a padded place in the device's table.
  int place_modulation(int offset, int size);
  Modulation modulation(const DevicePass& pass, int place) const {
    return {pass.modulation + place, modulation_stride_};
  }

  struct ModulationVector {
    int offset, size, place;
  };

  const Program& program_;
  Stream& stream_;
  Constants& constants_;
  Workspace& workspace_;
  const Caches& caches_;
  std::vector<Launch> launches_;
  std::vector<ModulationVector> modulation_vectors_;
  int modulation_stride_ = 0;
  std::optional<BufferId> projected_;  // shared by all layers
};

}  // namespace worldgen::gpu
