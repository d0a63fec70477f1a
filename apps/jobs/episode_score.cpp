#include "apps/jobs/episode_score.h"

namespace worldgen::apps {

Json EpisodeScore::json() const {
  return {{"return", total_reward}, {"episode_steps", steps}, {"terminated", terminated}};
}

}  // namespace worldgen::apps
