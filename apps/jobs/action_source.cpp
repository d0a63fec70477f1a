#include "apps/jobs/action_source.h"

#include <utility>

#include "apps/runtime/rollout.h"

namespace worldgen::apps {

ActionSource::ActionSource(io::ActionSequence actions)
    : kept_(std::make_shared<io::ActionSequence>(std::move(actions))) {}

ActionSource::ActionSource(std::string file_or_script, const io::ActionSpace& space,
                           std::filesystem::path folder, const io::Warn& warn)
    : file_or_script_(std::move(file_or_script)),
      space_(&space),
      folder_(std::move(folder)),
      file_(action_file(file_or_script_, folder_)) {
  if (file_) watch_.add(*file_);
  kept_ = load(warn);
}

void ActionSource::unload() {
  std::error_code error;
  if (!file_ || std::filesystem::is_regular_file(*file_, error)) kept_.reset();
}

std::shared_ptr<const io::ActionSequence> ActionSource::load(const io::Warn& warn) const {
  watch_.check();
  if (kept_) return kept_;
  if (auto shared = in_use_.lock()) return shared;
  auto actions = std::make_shared<const io::ActionSequence>(
      file_ ? io::read_actions(*file_, *space_, warn)
            : io::load_actions(file_or_script_, *space_, folder_, warn));
  watch_.check();
  in_use_ = actions;
  return actions;
}

}  // namespace worldgen::apps
