#pragma once

#include <unistd.h>

#include <exception>
#include <memory>
#include <new>
#include <stdexcept>
#include <utility>

#include "apps/python/gil.h"
#include "apps/python/values.h"

namespace worldgen::python {

// An engine that runs without the GIL, and so must keep other threads out itself. The GIL guards
// all of its own fields but the warnings, which belong to the thread that is in run().
class GuardedEngine {
 public:
  GuardedEngine(const std::filesystem::path& config, const apps::NamedOptions& options) {
    run([&] {
      api_ = std::make_shared<apps::ApiEngine>(
          config, options, [this](std::string_view line) { warnings_.emplace_back(line); });
    });
  }
  GuardedEngine(const GuardedEngine&) = delete;
  GuardedEngine& operator=(const GuardedEngine&) = delete;

  // A forked process lacks the engine's threads, and would wait for them for ever.
  ~GuardedEngine() {
    if (getpid() != process_) new (std::nothrow) std::shared_ptr(api_);
  }

  const apps::HostModel& model() const { return api_->model(); }  // any thread may read it
  const std::shared_ptr<apps::ApiEngine>& api() const { return api_; }

  // Until the GIL is next given up, the engine and its worlds may be used.
  void check_idle() const {
    if (getpid() != process_) {
      throw std::runtime_error(
          "this engine was made before the process forked; make one in each process");
    }
    if (busy_) {
      throw std::runtime_error(
          "this engine is in use by another thread; give each thread its own, or take turns with a "
          "lock");
    }
  }

  template <typename Work>
  void run(const Work& work) {
    check_idle();
    busy_ = true;
    const std::exception_ptr failure = without_gil(std::cref(work));
    retired_.clear();
    busy_ = false;
    warn_of(warnings_);  // they may explain the failure
    if (failure) std::rethrow_exception(failure);
  }

  // Any thread may drop a world or frames on the device. They are freed once the engine is idle.
  void retire(std::shared_ptr<void> object) {
    if (busy_) retired_.push_back(std::move(object));
  }

 private:
  pid_t process_ = getpid();
  bool busy_ = false;
  std::vector<std::string> warnings_;
  std::shared_ptr<apps::ApiEngine> api_;
  std::vector<std::shared_ptr<void>> retired_;
};

// A world as Python holds it.
class GuardedWorld {
 public:
  GuardedWorld(std::shared_ptr<GuardedEngine> engine, apps::ApiWorld world)
      : engine_(std::move(engine)), world_(std::make_shared<apps::ApiWorld>(std::move(world))) {}
  GuardedWorld(GuardedWorld&&) = default;
  GuardedWorld& operator=(GuardedWorld&&) = delete;
  ~GuardedWorld() {
    if (engine_) engine_->retire(std::move(world_));
  }

  const std::shared_ptr<GuardedEngine>& engine() const { return engine_; }
  apps::ApiWorld& idle() const {
    engine_->check_idle();
    return *world_;
  }

 private:
  std::shared_ptr<GuardedEngine> engine_;
  std::shared_ptr<apps::ApiWorld> world_;
};

}  // namespace worldgen::python
