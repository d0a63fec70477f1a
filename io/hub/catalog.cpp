#include "io/hub/catalog.h"

#include <algorithm>
#include <map>

#include "io/base/document.h"

namespace worldgen::io::hub {
namespace {

constexpr std::string_view kCatalog =
#include "catalog.inc"
    ;

constexpr double kMostGigabytes = 1e6;

struct Catalog {
  std::vector<ListedModel> models;
  std::map<std::string, std::string, std::less<>> revisions;
};

void add_files(const Node& repository, ListedModel& model) {
  for (const Node& entry : repository.at("files").items()) {
    const Node* only = entry.find("only");
    if (only != nullptr && only->text() != model.name) continue;
    File& file = model.files.emplace_back(File{repository.key(), entry.at("path").text()});
    if (const Node* name = entry.find("other_name")) file.other_name = name->text();
    if (const Node* size = entry.find("gb")) file.gigabytes = size->number(0, kMostGigabytes);
  }
}

Catalog read_catalog() {
  const Node root = parse_yaml(kCatalog, "catalog.yaml");
  const Node& repositories = root.at("repositories");
  Catalog all;
  for (const Node& repository : repositories.entries()) {
    if (const Node* revision = repository.find("revision"))
      all.revisions[repository.key()] = revision->text();
  }
  for (const Node& entry : root.at("models").entries()) {
    ListedModel model = {.name = entry.key(),
                         .family = entry.at("family").text(),
                         .parameters = entry.at("parameters").text(),
                         .frame = entry.at("frame").text(),
                         .licence = entry.at("licence").text(),
                         .gpu_gigabytes = entry.at("gpu_gb").number(0, kMostGigabytes),
                         .tried = entry.at("tried").boolean(),
                         .files = {}};
    if (const Node* sources = entry.find("from")) {
      for (const Node& source : sources->items()) add_files(repositories.at(source.text()), model);
    }
    all.models.push_back(std::move(model));
  }
  return all;
}

const Catalog& catalog() {
  static const Catalog all = read_catalog();
  return all;
}

}  // namespace

const std::vector<ListedModel>& listed_models() { return catalog().models; }

const ListedModel* find_listed(std::string_view name) {
  for (const ListedModel& model : listed_models()) {
    if (model.name == name || (!model.files.empty() && model.files.front().repository == name))
      return &model;
  }
  return nullptr;
}

std::vector<File> listed_files() {
  std::vector<File> files;
  for (const ListedModel& model : listed_models()) {
    for (const File& file : model.files) {
      if (std::ranges::count(files, file) == 0) files.push_back(file);
    }
  }
  return files;
}

std::optional<std::string> pinned_revision(std::string_view repository) {
  const auto found = catalog().revisions.find(repository);
  if (found == catalog().revisions.end()) return std::nullopt;
  return found->second;
}

}  // namespace worldgen::io::hub
