#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "io/base/zip_archive.h"
#include "io/tensors/npy.h"

namespace worldgen::io {

// One array of a file from np.savez or np.savez_compressed. It is inflated as it is read, so memory
// does not grow with its size. Everything here throws InputError.
class NpzArray : public NpyLayout {
 public:
  static std::vector<std::string> names_in(const ZipArchive& archive);

  NpzArray(const ZipArchive& archive, const std::string& name);

  // Converts the elements [first, first + out.size()). Going back starts the member afresh.
  void read(size_t first, std::span<float> out);
  // Reads what is left, which checks the CRC of all of it.
  void finish();

 private:
  ZipArchive archive_;
  std::string member_;
  ZipArchive::Stream stream_;
  std::string items_;
};

}  // namespace worldgen::io
