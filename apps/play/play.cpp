#include "apps/play/play.h"

#include <fmt/format.h>

#include <algorithm>
#include <exception>

#include "apps/play/routes.h"
#include "apps/terminal/json.h"
#include "core/cpu/runtime/host.h"
#include "io/base/text.h"

namespace worldgen::apps {
namespace {

using Value = const OptionValue&;

std::string host_name(Value value) {
  std::string name = io::lower_case(value.text);
  if (name.empty() ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") != std::string::npos) {
    value.expected("a host's name without a scheme or port, such as gpu.example.org");
  }
  return name;
}

// Only characters that need no escaping, as it goes into addresses and is matched as it was sent.
std::string base_path(Value value) {
  if (io::lower_case(value.text).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_~@/") !=
          std::string::npos ||
      value.text.find("..") != std::string::npos) {
    value.expected("a path of letters, digits and . - _ ~ @ /, such as /worldgen");
  }
  std::string path;
  for (const auto& part : std::filesystem::path(value.text).lexically_normal().relative_path()) {
    if (!part.empty() && part != ".") path += '/' + part.string();
  }
  return path;
}

void announce(const play::WebServer& server, const play::Access& access, const play::Setup& setup,
              const Runtime& runtime, const PlayOptions& options) {
  const ConsoleOptions& console = options.console;
  const std::string host = server.url_host().empty() ? play::machine_name() : server.url_host();
  const std::string page = options.base_path + '/' + access.query();
  const std::string url = fmt::format("http://{}:{}{}", host, server.port(), page);
  note(console,
       fmt::format("ready for {} at {} frames/s; Ctrl-C stops",
                   counted(static_cast<int64_t>(setup.players), "player"), setup.video.fps));
  if (!options.allowed_hosts.empty()) {
    note(console, fmt::format("through a proxy, open {}{}", options.allowed_hosts.front(), page));
  } else if (server.is_loopback()) {
    note(console, fmt::format("from another machine, first run: ssh -N -L {0}:{1}:{0} {2}",
                              server.port(), host, play::machine_name()));
  }
  if (!console.json) return print_result(url);
  print_result(summary_line(runtime, {{"url", url},
                                      {"port", server.port()},
                                      {"token", access.token()},
                                      {"players", setup.players},
                                      {"fps", setup.video.fps}}));
}

}  // namespace

OptionTable<PlayOptions> server_options() {
  using P = PlayOptions;
  constexpr int kMaxPlayers = 4096;
  constexpr int kMaxMiB = 1 << 20;
  static const std::vector<Option<P>> table = {
      {"port", "P", "The port to listen on (default 8470; 0 takes a free one)",
       [](P& o, Value v) { o.port = v.integer(0, 65'535); }},
      {"host", "ADDRESS", "The IP address to listen on (default 127.0.0.1); others need a token",
       [](P& o, Value v) { o.host = v.text; }},
      {"allow-host", "NAME",
       "A name that players reach it or its proxy by, with a token; may be repeated",
       [](P& o, Value v) { o.allowed_hosts.push_back(host_name(v)); }},
      {"base-path", "PREFIX", "Serve under this path, for a proxy that passes its prefix on",
       [](P& o, Value v) { o.base_path = base_path(v); }},
      {"players", "N", "Most clients at once (default 8; 128 for a small model on a GPU)",
       [](P& o, Value v) { o.players = v.integer(1, kMaxPlayers); }},
      {"encoding", "TYPE", "Of live pictures: png, jpeg or auto (png up to 128x128)",
       [](P& o, Value v) {
         o.encoding = v.word({"auto", "png", "jpeg"});
       }},
      {"quality", "Q", "Of JPEG, from 1 to 100 (default 80)",
       [](P& o, Value v) { o.quality = v.integer(1, 100); }},
      {"record-mib", "N", "Disk space for each client's video (default 256; 0 keeps none)",
       [](P& o, Value v) { o.record_mib = v.integer(0, kMaxMiB); }},
      {"marks-mib", "N", "Memory for all clients' marks (default: a fifth of what is free)",
       [](P& o, Value v) { o.marks_mib = v.integer(0, kMaxMiB); }},
  };
  return table;
}

void run_play(const PlayOptions& options) {
  play::Setup setup(options);
  const std::unique_ptr<play::WebServer> server = play::listen_on(options.host, options.port);
  const play::Access access(server->is_loopback(), options.allowed_hosts);
  Runtime runtime(setup.model, options.device);
  note(options.console, runtime.describe_choice());
  setup.fit_to(runtime, options);
  raise_open_file_limit();  // a client has up to three sockets and nine spool files

  const size_t threads = std::clamp<size_t>(cpu::usable_cores() / 4, 1, 8);
  play::Scheduler scheduler(runtime, setup, threads);
  play::Routes routes(setup, access, scheduler, options.base_path);
  scheduler.warm_up();
  defer_stop_signals();

  // The threads above use each other's objects, so all are stopped before any of those goes.
  std::exception_ptr failure;
  try {
    server->start([&routes](const play::Request& request) { return routes.route(request); },
                  threads, 4 * setup.players + 64);
    announce(*server, access, setup, runtime, options);
    scheduler.run();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  scheduler.close(failure ? "The server failed: " + message_of(failure)
                          : "The server was stopped.");
  server->stop();
  if (failure) std::rethrow_exception(failure);
  throw Interrupted(pending_signal(), "stopped");
}

}  // namespace worldgen::apps
