#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace worldgen::gpu {

// What NVIDIA's driver says about itself. Asking needs no CUDA Toolkit and no CUDA module.
struct Driver {
  struct Card {
    std::string name;
    int major = 0, minor = 0;  // compute capability
    size_t bytes = 0;
  };

  int cuda_version = 0;  // the newest that it runs, such as 12040; 0 without a driver
  std::vector<Card> cards;
  // Why it cannot reach a GPU that is there, with the remedy; empty if it can, or there is none.
  std::string fault;

  bool has_gpu() const { return !cards.empty() || !fault.empty(); }
};

const Driver& driver();

inline std::string cuda_version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

}  // namespace worldgen::gpu
