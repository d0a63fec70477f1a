#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "apps/eval/eval.h"
#include "apps/runtime/world_settings.h"

namespace worldgen::apps {

// A model that has been read from its files, and is on no device yet.
struct Entrant {
  std::string name;
  std::unique_ptr<HostModel> model;
  WorldSettings world;
};

struct Entrants {
  // Throws InputError unless the options suit every model.
  explicit Entrants(const EvalOptions& options);

  std::vector<Entrant> models;
  std::optional<Entrant> reference;
};

}  // namespace worldgen::apps
