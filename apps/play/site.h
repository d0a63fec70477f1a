#pragma once

#include <memory>
#include <string>

#include "apps/play/access.h"
#include "apps/play/arena.h"

namespace worldgen::apps::play {

// The server's routes: the page, its WebSocket, uploads and downloads.
class Site {
 public:
  Site(const Setup& setup, const Access& access, Arena& arena)
      : setup_(setup), access_(access), arena_(arena) {}

  Route route(const Request& request);  // from any thread

 private:
  using Guest = std::shared_ptr<Visitor>;

  Route route_transfer(const Request& request);
  void upload(const Guest& visitor, std::string file, const Reply& reply);
  void send_bundle(const Guest& visitor, const Reply& reply);
  void send_video(const Guest& visitor, const std::string& extension, const Reply& reply);

  const Setup& setup_;
  const Access& access_;
  Arena& arena_;
  // Apart, so that a long video holds up no other kind of transfer.
  Worker files_{Worker::Priority::kBackground}, videos_{Worker::Priority::kBackground};
};

}  // namespace worldgen::apps::play
