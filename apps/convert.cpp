#include <fmt/format.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "apps/commands.h"
#include "apps/console.h"
#include "apps/json.h"
#include "apps/model_setup.h"
#include "apps/process.h"
#include "core/error.h"
#include "io/input/file.h"
#include "io/input/safetensors.h"
#include "io/output/atomic_file.h"

namespace worldgen::apps {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigName = "config.yaml";
constexpr const char* kWeightsName = "model.safetensors";
constexpr std::string_view kConfigHeading = "# Written by worldgen convert.";

bool is_converted_config(const fs::path& path) {
  std::string start(kConfigHeading.size(), '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  return start == kConfigHeading;
}

bool is_converted_weights(const fs::path& path) {
  try {
    return io::kWeightsFormat.matches(io::read_safetensors(path).metadata);
  } catch (const InputError&) {
    return false;
  }
}

// Only an earlier conversion is replaced: other files with these common names may be all there is.
void check_replaceable(const fs::path& path, bool (*is_converted)(const fs::path&),
                       const std::vector<fs::path>& sources) {
  std::error_code ignored;
  if (!fs::exists(path, ignored)) return;
  for (const fs::path& source : sources) {
    if (fs::equivalent(path, source, ignored)) {
      io::refuse(path, "is what is being converted; choose another folder");
    }
  }
  if (!fs::is_regular_file(path, ignored) || !is_converted(path)) {
    io::refuse(path, "exists and was not written by convert; move it or choose another folder");
  }
}

// Makes a folder and its parents, and removes the new ones again if they stay empty.
class NewFolders {
 public:
  explicit NewFolders(const fs::path& folder) {
    std::error_code error;
    for (fs::path path = folder;
         path.has_relative_path() && !fs::is_symlink(path, error) && !fs::exists(path, error);
         path = path.parent_path()) {
      made_.push_back(path);
    }
    fs::create_directories(folder, error);
    if (error) io::refuse(folder, "cannot be made a folder: " + error.message());
  }
  ~NewFolders() {
    std::error_code ignored;
    for (const fs::path& path : made_) {
      if (fs::is_directory(path, ignored)) fs::remove(path, ignored);
    }
  }
  NewFolders(const NewFolders&) = delete;
  NewFolders& operator=(const NewFolders&) = delete;

 private:
  std::vector<fs::path> made_;  // innermost first
};

}  // namespace

void run_convert(const ConvertOptions& options) {
  if (options.model.window) throw InputError("convert keeps the whole window; leave out --window");
  io::Config config = load_config(options.model);
  const io::LoadedModel model = load_model(config, options.model);
  const fs::path config_path = options.folder / kConfigName;
  const fs::path weights_path = options.folder / kWeightsName;
  const std::vector<fs::path> sources = {config.path, model.weights_path().value()};
  check_replaceable(config_path, is_converted_config, sources);
  check_replaceable(weights_path, is_converted_weights, sources);

  io::Safetensors contents = {model.weights(), io::kWeightsFormat.stamp()};
  contents.metadata["format"] = "pt";  // Hugging Face's loaders ask for it
  config.checkpoint = kWeightsName;

  defer_stop_signals();
  const NewFolders folders(options.folder);
  io::AtomicFile weights_file(weights_path), config_file(config_path);
  weights_file.write_stream([&](std::ostream& out) { io::write_safetensors(out, contents); });
  config_file.write(fmt::format("{}\n{}", kConfigHeading, io::config_text(config)));
  // Both are on the disk before either takes its name.
  weights_file.sync();
  config_file.sync();
  if (const int signal = pending_signal()) {
    throw Interrupted(signal, "interrupted; nothing was replaced");
  }
  weights_file.commit();
  config_file.commit();

  note(options.console,
       fmt::format("wrote {} and {} ({})", config_path.string(), weights_path.string(),
                   counted(std::ssize(contents.tensors), "tensor")));
  if (options.console.json) {
    print_result(JsonObject()
                     .add("config", config_path.string())
                     .add("weights", weights_path.string())
                     .add("tensor_count", contents.tensors.size())
                     .add("fingerprint", model.fingerprint())
                     .text());
  }
}

}  // namespace worldgen::apps
