#pragma once

// What a model family's loader implements. Everything here may throw InputError.

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/tensor.h"
#include "core/program/model.h"
#include "io/base/document.h"
#include "io/hub/catalog.h"
#include "io/models/config.h"
#include "io/models/spec_keys.h"
#include "io/text/tokenizer.h"

namespace worldgen::io {

// Reads a model's weight files, and records them for the checks on inputs.
struct WeightFiles {
  std::optional<std::string> key;            // of the state dict in the main checkpoint
  std::vector<std::filesystem::path> paths;  // the first that was read is the main checkpoint
  std::vector<std::string> warnings;
  std::shared_ptr<const Tokenizer> tokenizer;  // if it was read

  // `preferred` are the keys under which this family keeps its state dict, best first.
  TensorMap read(const std::filesystem::path& path, std::vector<std::string> preferred = {});
};

// So that a wrong file is named, and not the checkpoint that it came with.
void check_file(const std::filesystem::path& path, std::string_view what,
                const std::function<void()>& check);

// A model as its config describes it, before any weights are read.
class Architecture {
 public:
  virtual ~Architecture() = default;

  // One line, such as "dit, 32x32x3, patch 4, width 192, 6 heads, 6 blocks, window 30".
  virtual std::string describe() const = 0;
  // What decides the model beside its tensors. Fingerprints and converted configs hold these.
  virtual SpecEntries entries() const = 0;
  // The config section of those and of `checkpoint`; empty for the top level.
  virtual std::string section() const { return ""; }
  virtual int button_count() const { return 0; }  // 0 if an action is an id
  virtual void check_window(int window) const = 0;
  // The same with the user's choices, of which there is at least one.
  virtual std::shared_ptr<const Architecture> with(const ModelChoices& choices) const;

  // The config's checkpoint, if it is there. `why_not_found` is the message otherwise.
  virtual std::optional<std::filesystem::path> find_checkpoint(const Config& config) const;
  virtual std::string why_not_found(const Config& config) const;
  // What it needs from other repositories of the hub, for a model that is not listed.
  virtual std::vector<hub::File> borrowed_files(const Config& /*config*/) const { return {}; }
  // Every tensor that the model uses, from `checkpoint` and from the files that go with it.
  virtual TensorMap read_weights(const std::filesystem::path& checkpoint, const Config& config,
                                 WeightFiles& files) const = 0;
  virtual TensorMap random_weights(const Config& config) const = 0;
  // Tensors that are there only for other choices do not tell one model from another.
  virtual TensorMap fingerprinted(TensorMap weights) const { return weights; }
  // Of a model that takes text.
  virtual std::shared_ptr<const Tokenizer> tokenizer(const TensorMap& /*weights*/) const {
    return nullptr;
  }
  // Sizes that the config leaves open are taken from the tensors here.
  virtual std::shared_ptr<const Model> build(const TensorMap& weights, std::optional<int> window,
                                             std::vector<std::string>& warnings) const = 0;
};

// `root` is the YAML or JSON at `path`: a map, or null if `path` is a folder.
struct Family {
  bool (*recognises)(const std::filesystem::path& path, const Node& root);
  // Sets `config.model`, the checkpoint, the sampling and any defaults for `output:` and
  // `actions:`, which are read afterwards.
  void (*read)(const Node& root, Config& config);
};

// The first family that recognises the config, or null.
const Family* find_family(const std::filesystem::path& path, const Node& root);
bool is_model_folder(const std::filesystem::path& path);  // one that stands for a config
// The one that says what is missing from a config that none recognises.
const Family& default_family();

// The `sampling:` section, for a family that has one.
void read_sampling(const Node& root, Config& config);

}  // namespace worldgen::io
