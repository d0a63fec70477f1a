#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace worldgen::fuzz {

// Throws std::logic_error, which ends a fuzzer and fails a test.
void require(bool holds, std::string_view claim);

// False if `parse` throws an InputError, which must be one or two lines of bounded length.
bool accepts(const std::function<void()>& parse);

// A file that lives in memory, for parsers that take a path.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes);
  ~MemoryFile();
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  std::filesystem::path path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_;
};

// A mutation seldom keeps lengths and checksums right, so targets also take the bare contents of a
// container, and these put it around them.
std::string zipped(const std::map<std::string, std::string_view>& members);
// `input` is a safetensors file, or else a header that a NUL and the data may follow.
std::string as_safetensors(std::string_view input);
// `input` is a .npy file, or else a header that a newline and the data may follow.
std::string as_npy(std::string_view input);

}  // namespace worldgen::fuzz
