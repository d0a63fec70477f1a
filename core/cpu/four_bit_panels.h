#pragma once

#include <cstdint>
#include <vector>

#include "core/cpu/kernels.h"

namespace worldgen::cpu {

// A four-bit matrix, repacked so that each panel lies in one run. Its codes stay four bits wide.
class FourBitPanels {
 public:
  FourBitPanels(const Kernels& kernels, const FourBitMatrix& matrix);

  // What a copy takes, without padding.
  static size_t bytes_for(const FourBitMatrix& matrix);
  size_t bytes() const;
  // Writes [inputs, panel] weights of the outputs from `column` on.
  void expand(size_t column, float* out) const;

 private:
  const Kernels& kernels_;
  size_t depth_, group_;
  size_t panel_words_, panel_grid_;  // elements of one panel in the next two
  std::vector<uint32_t> codes_;      // all three as in FourBitPanel
  std::vector<float> grids_;
  std::vector<float> input_factors_;
};

}  // namespace worldgen::cpu
