#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What catalog.yaml says about published models. Nothing here touches the disk.
namespace worldgen::io::hub {

struct File {
  std::string repository, path;
  std::string other_name = {};  // under which it may be published instead
  std::optional<double> gigabytes = {};

  bool operator==(const File&) const = default;
};

struct ListedModel {
  std::string name, family, parameters, frame, licence;
  double gpu_gigabytes = 0;
  bool tried = false;       // worldgen has been run on these very weights
  std::vector<File> files;  // the checkpoint first; none if the weights come with worldgen
};

const std::vector<ListedModel>& listed_models();
// By its name, or by the repository of its checkpoint. Null if there is none.
const ListedModel* find_listed(std::string_view name);
std::vector<File> listed_files();  // of all models, each once
std::optional<std::string> pinned_revision(std::string_view repository);

}  // namespace worldgen::io::hub
