#include <doctest/doctest.h>

#include <filesystem>
#include <map>
#include <string>

#include "io/base/file.h"
#include "io/base/limits.h"
#include "tests/fuzz/targets.h"

namespace worldgen::fuzz {
namespace {

TEST_CASE("a fuzzer's case is accepted if its name starts with good-, and otherwise refused") {
  const std::map<std::string, bool (*)(std::string_view)> targets = {{"actions", actions},
                                                                     {"bundle", bundle},
                                                                     {"checkpoint", checkpoint},
                                                                     {"config", config},
                                                                     {"container", container},
                                                                     {"footage", footage},
                                                                     {"jobs", jobs},
                                                                     {"message", message},
                                                                     {"npy", npy},
                                                                     {"safetensors", safetensors},
                                                                     {"state", state},
                                                                     {"text", text}};
  for (const auto& target : targets) {
    for (const auto& entry :
         std::filesystem::directory_iterator("tests/fuzz/cases/" + target.first)) {
      CAPTURE(entry.path());
      CHECK(target.second(io::read_bytes(entry.path(), io::kMiB)) ==
            entry.path().filename().string().starts_with("good-"));
    }
  }
}

}  // namespace
}  // namespace worldgen::fuzz
