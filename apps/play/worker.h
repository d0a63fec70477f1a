#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace worldgen::apps::play {

// A thread that runs tasks in order. Whoever posts them bounds their number.
class Worker {
 public:
  enum class Priority { kLive, kBackground };

  explicit Worker(Priority priority = Priority::kLive);
  ~Worker();  // finishes the current task and forgets the rest
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  void post(std::function<void()> task);  // which must not throw
  void stop();                            // as the destructor does; later tasks are forgotten

 private:
  void run(Priority priority);

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::function<void()>> tasks_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace worldgen::apps::play
