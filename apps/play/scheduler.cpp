#include "apps/play/scheduler.h"

#include <algorithm>
#include <thread>

#include <utility>
#include "apps/play/web/access.h"
#include "apps/terminal/console.h"
#include "apps/terminal/process.h"
#include "io/media/image.h"

namespace worldgen::apps::play {
namespace {

using namespace std::chrono_literals;

constexpr auto kCommandDelay = 5ms;  // at most, while there is time between steps
constexpr auto kIdleDelay = 25ms;
constexpr auto kCostlySlice = 3ms;
constexpr auto kCostlyMargin = 20ms;
constexpr double kWarmUpSeconds = 5;

bool has_left(const std::shared_ptr<Connection>& connection) { return connection->is_gone(); }

}  // namespace

Scheduler::Scheduler(Runtime& runtime, const Setup& setup, size_t workers)
    : runtime_(runtime), setup_(setup), workers_(workers) {}

std::shared_ptr<Connection> Scheduler::admit(const std::shared_ptr<Socket>& socket) {
  const std::lock_guard lock(mutex_);
  std::erase_if(connections_, [](const auto& entry) { return has_left(entry.second); });
  std::erase_if(arrivals_, has_left);
  if (closed_ || connections_.size() == setup_.players) {
    const std::string players = counted(static_cast<int64_t>(setup_.players), "player");
    socket->send(closed_ ? text_message("stopped", "The server is stopping.")
                         : text_message("full", "The server is full: it takes " + players + "."),
                 false);
    socket->close();
    return nullptr;
  }
  const std::string key = random_secret();
  auto connection =
      std::make_shared<Connection>(setup_, socket, workers_[admitted_++ % workers_.size()]);
  connection->send(hello_message(setup_, key));
  connections_[key] = connection;
  arrivals_.push_back(connection);
  return connection;
}

std::shared_ptr<Connection> Scheduler::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto entry = connections_.find(key);
  return entry == connections_.end() || has_left(entry->second) ? nullptr : entry->second;
}

// The largest batch first: growing the device's buffers later would discard the captured graphs.
// The worlds' memory stays with the back end, so later worlds and marks need allocate none.
void Scheduler::warm_up() {
  if (runtime_.is_cpu()) return;
  std::deque<Rollout> worlds;
  std::vector<RolloutStep> steps;
  while (steps.size() < setup_.players) {
    const Start& start = setup_.start;
    steps.push_back({.rollout = start.history
                                    ? &worlds.emplace_back(runtime_, setup_.world, *start.history)
                                    : &worlds.emplace_back(runtime_, setup_.world),
                     .action = setup_.idle,
                     .piloted = setup_.world.pilot != nullptr});
    if (setup_.model.needs_picture() && start.picture)
      worlds.back().prompt(io::decode_image(*start.picture, "picture", setup_.model.frame_shape()));
  }
  const Stopwatch clock;
  for (; !steps.empty(); steps.pop_back()) {
    if (clock.seconds() >= kWarmUpSeconds) steps.resize(1);
    for (Rollout& world : worlds) world.set_seed(steps.size());  // so that a pilot plans afresh
    runtime_.step(steps);
  }
}

void Scheduler::run() {
  Pacer pacer(setup_.video.fps, setup_.model.frames_per_step(), Clock::now());
  Clock::time_point status_at = Clock::now() + 1s;
  while (pending_signal() == 0) {
    if (Clock::now() >= pacer.next_start()) step(pacer);
    update_clients();
    obey_commands(pacer.next_start());
    if (Clock::now() >= status_at) {
      status_at = Clock::now() + 1s;
      setup_.model.check_unchanged();
      send_status();
    }
    std::this_thread::sleep_until(clients_.empty()
                                      ? Clock::now() + kIdleDelay
                                      : std::min(pacer.next_start(), Clock::now() + kCommandDelay));
  }
}

void Scheduler::close(const std::string& reason) {
  {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    for (const auto& [key, connection] : connections_)
      connection->dismiss(text_message("stopped", reason));
  }
  for (Worker& worker : workers_) worker.stop();
}

// Worlds are made after those who left are dropped, so there are never more than --players.
void Scheduler::update_clients() {
  {
    const std::lock_guard lock(mutex_);
    for (const auto& connection : arrivals_)
      clients_.emplace_back(runtime_, setup_, connection, marks_bytes_);
    arrivals_.clear();
    std::erase_if(connections_, [](const auto& entry) { return has_left(entry.second); });
  }
  clients_.remove_if([](const Client& client) { return client.connection().is_gone(); });
}

// Costly commands could hold up everyone's step. So they take turns, get a third of the time at
// most, and wait for a step that is about to start.
void Scheduler::obey_commands(Clock::time_point next_step) {
  if (clients_.empty()) return;
  const Clock::time_point start = Clock::now();
  const bool has_time = std::exchange(has_stepped_, false) || start + kCostlyMargin < next_step;
  const bool rested = (has_time && start >= costly_allowed_at_) || clients_.size() == 1;
  const auto costly_allowed = [&] { return rested && Clock::now() < start + kCostlySlice; };
  auto last_served = clients_.end();
  for (auto client = clients_.begin(); client != clients_.end(); ++client) {
    const bool allowed = costly_allowed();
    if (client->obey_next(allowed) && allowed) last_served = client;
  }
  if (last_served == clients_.end()) return;
  costly_allowed_at_ = Clock::now() + 2 * (Clock::now() - start);
  if (++last_served != clients_.end())
    clients_.splice(clients_.end(), clients_, clients_.begin(), last_served);
}

void Scheduler::step(Pacer& pacer) {
  has_stepped_ = true;
  std::vector<Client*> stepped;
  std::vector<RolloutStep> steps;
  for (Client& client : clients_) {
    if (const std::optional<RolloutStep> next = client.begin_step()) {
      stepped.push_back(&client);
      steps.push_back(*next);
    }
  }
  const Clock::time_point start = Clock::now();
  if (steps.empty()) return pacer.step_skipped(start);
  runtime_.step(steps);
  const Clock::time_point end = Clock::now();
  const Pacer::Beat beat = pacer.step_done(start, end);
  for (Client* client : stepped) client->end_step(beat);
  step_seconds_.push_back(std::chrono::duration<double>(end - start).count());
}

void Scheduler::send_status() {
  Status status{.players = clients_.size()};
  if (!step_seconds_.empty()) {
    std::ranges::sort(step_seconds_);
    status.possible_fps = setup_.model.frames_per_step() / step_seconds_[step_seconds_.size() / 2];
    step_seconds_.clear();
  }
  for (Client& client : clients_) {
    status.held_back = client.take_held_back();
    client.connection().send(status_message(status));
  }
}

}  // namespace worldgen::apps::play
