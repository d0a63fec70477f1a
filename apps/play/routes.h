#pragma once

#include <memory>
#include <string>
#include <utility>

#include "apps/play/scheduler.h"
#include "apps/play/web/access.h"

namespace worldgen::apps::play {

// The server's routes: the page, its WebSocket, uploads and downloads.
class Routes {
 public:
  Routes(const Setup& setup, const Access& access, Scheduler& scheduler, std::string base_path)
      : setup_(setup), access_(access), scheduler_(scheduler), base_path_(std::move(base_path)) {}

  Route route(const Request& request);  // from any thread

 private:
  Route route_transfer(const Request& request, const std::filesystem::path& path);
  void upload(const std::shared_ptr<Connection>& connection, std::string file, const Reply& reply);
  void send_bundle(const std::shared_ptr<Connection>& connection, const Reply& reply);
  void send_video(const std::shared_ptr<Connection>& connection, const std::string& extension,
                  const Reply& reply);

  const Setup& setup_;
  const Access& access_;
  Scheduler& scheduler_;
  std::string base_path_;
  // Apart, so that a long video holds up no other kind of transfer.
  Worker files_{Worker::Priority::kBackground}, videos_{Worker::Priority::kBackground};
};

}  // namespace worldgen::apps::play
