#include "apps/hub/client.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <system_error>
#include <thread>

#include "apps/terminal/process.h"
#include "core/base/error.h"
#include "io/hub/cache.h"

namespace worldgen::apps {
namespace {

// Its progress and errors go to standard error, which it shares with us.
pid_t start(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error == ENOENT) {
    throw InputError(
        "pull needs Hugging Face's client, hf, which is not on the PATH; install it with `pip "
        "install -U huggingface_hub`, or `pipx install huggingface_hub`");
  }
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start hf");
  return child;
}

// A signal that stops us is passed on, so that no download goes on unseen.
bool succeeds(pid_t child) {
  int status = 0;
  pid_t ended = 0;
  for (bool told = false; (ended = waitpid(child, &status, WNOHANG)) == 0;) {
    if (pending_signal() != 0 && !told) told = kill(child, SIGTERM) == 0;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  if (ended < 0) throw std::system_error(errno, std::generic_category(), "cannot wait for hf");
  return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

}  // namespace

void download(const std::string& repository, const std::vector<std::string>& paths, bool quiet) {
  std::vector<std::string> words = {"hf", "download", repository};
  words.insert(words.end(), paths.begin(), paths.end());
  words.insert(words.end(), {"--cache-dir", absolute(io::hub::cache_folder()).string()});
  if (const auto revision = io::hub::pinned_revision(repository))
    words.insert(words.end(), {"--revision", *revision});
  if (quiet) words.emplace_back("--quiet");

  defer_stop_signals();
  const bool done = succeeds(start(std::move(words)));
  resume_stop_signals();
  if (pending_signal() != 0)
    throw Interrupted(pending_signal(), "stopped; the files that are complete stay in the cache");
  if (done) return;
  throw std::runtime_error(fmt::format(
      "hf could not download {}; its reason is above. If the model is gated or private, first run "
      "`hf auth login`",
      repository));
}

}  // namespace worldgen::apps
