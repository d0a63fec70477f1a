#include "tests/fuzz/harness.h"

#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "core/base/error.h"
#include "io/tensors/npy.h"

namespace worldgen::fuzz {

void require(bool holds, std::string_view claim) {
  if (!holds) throw std::logic_error("it is not true that " + std::string(claim));
}

bool accepts(const std::function<void()>& parse) {
  try {
    parse();
    return true;
  } catch (const InputError& error) {
    const std::string message = error.what();
    require(!message.empty() && message.size() < 2000 && std::ranges::count(message, '\n') < 2,
            "this is one or two lines: " + message);
    return false;
  }
}

MemoryFile::MemoryFile(std::string_view bytes) : descriptor_(memfd_create("input", MFD_CLOEXEC)) {
  require(write(descriptor_, bytes.data(), bytes.size()) == std::ssize(bytes), "there is memory");
}

MemoryFile::~MemoryFile() { close(descriptor_); }

std::string zipped(const std::map<std::string, std::string_view>& members) {
  zip_source_t* memory = zip_source_buffer_create(nullptr, 0, 0, nullptr);
  zip_t* archive = zip_open_from_source(memory, ZIP_TRUNCATE, nullptr);
  zip_source_keep(memory);
  for (const auto& [name, bytes] : members) {
    const zip_int64_t index = zip_file_add(
        archive, name.c_str(), zip_source_buffer(archive, bytes.data(), bytes.size(), 0), 0);
    zip_set_file_compression(archive, static_cast<zip_uint64_t>(index), ZIP_CM_STORE, 0);
  }
  zip_stat_t status;
  require(zip_close(archive) == 0 && zip_source_stat(memory, &status) == 0 &&
              zip_source_open(memory) == 0,
          "libzip makes an archive");
  std::string bytes(status.size, '\0');
  zip_source_read(memory, bytes.data(), bytes.size());
  zip_source_free(memory);
  return bytes;
}

std::string as_safetensors(std::string_view input) {
  if (!input.starts_with("{\"")) return std::string(input);
  const uint64_t length = std::min(input.find('\0'), input.size());
  std::string bytes(reinterpret_cast<const char*>(&length), sizeof length);
  return bytes.append(input).erase(sizeof length + length, 1);
}

std::string as_npy(std::string_view input) {
  if (!input.starts_with('{')) return std::string(input);
  const size_t length = std::min(input.find('\n'), input.size() - 1) + 1;
  return std::string(io::kNpyMagic) + '\1' + '\0' + static_cast<char>(length & 0xFF) +
         static_cast<char>(length >> 8) + std::string(input);
}

}  // namespace worldgen::fuzz
