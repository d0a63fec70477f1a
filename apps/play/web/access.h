#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/play/web/web_server.h"

namespace worldgen::apps::play {

std::string random_secret();  // 32 hex digits from the kernel
std::string machine_name();
// Tells the operator, but not of every one in a flood. Any thread may call it.
void log_refusal(const std::string& reason);

// Who may ask. Host keeps out a site that points its own name at this machine, Origin keeps out
// other sites' scripts, and the token keeps out everyone else on a network.
class Access {
 public:
  // A further name means a proxy or a network, and so a token.
  Access(bool on_loopback, std::vector<std::string> further_names);

  const std::string& token() const { return token_; }  // empty if none is needed
  std::string query() const { return token_.empty() ? "" : "?token=" + token_; }
  std::optional<Response> refusal(const Request& request) const;

 private:
  bool is_our_name(const std::string& name) const;
  bool is_our_origin(const std::string& origin, const std::string& host) const;

  bool on_loopback_;
  std::vector<std::string> further_names_, names_;
  std::string token_;
};

}  // namespace worldgen::apps::play
