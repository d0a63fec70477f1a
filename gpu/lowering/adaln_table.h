#pragma once

#include <vector>

#include "core/program/network.h"
#include "gpu/lowering/constants.h"

namespace worldgen::gpu {

struct DevicePass {
  const Program* program = nullptr;
  const float* adaln = nullptr;
  float step_size = 0, sample_weight = 1, noise_weight = 0;
  int noise_draw = 0;
  int rows = 1;  // of `adaln`
};

// The device's form of Pass::adaln: each vector that a kernel reads, padded with zeros, and
// the products of some with a layer's weights. All places are given out before the first upload.
class AdaLnTable {
 public:
  AdaLnTable(const Network& network, Stream& stream, Constants& constants)
      : network_(network), stream_(stream), constants_(constants) {}

  int place(int offset, int size);
  int place_product(const Weights& weights, int vector_place);

  DevicePass upload(const Pass& pass, int rows);
  AdaLnVector at(const DevicePass& pass, int place) const {
    return {pass.adaln + place, pass.rows > 1 ? stride_ : 0};
  }

 private:
  struct Vector {
    int offset, size, place;
  };
  struct Product {
    Weights weights;
    int vector_place, place;
  };

  int reserve(int size);

  const Network& network_;
  Stream& stream_;
  Constants& constants_;
  std::vector<Vector> vectors_;
  std::vector<Product> products_;
  int stride_ = 0;
};

}  // namespace worldgen::gpu
