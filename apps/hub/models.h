#pragma once

#include <string>

namespace worldgen::apps {

struct ModelsOptions {
  bool json = false;
};

void run_models(const ModelsOptions& options);
std::string models_as_markdown();  // the manual's table

}  // namespace worldgen::apps
