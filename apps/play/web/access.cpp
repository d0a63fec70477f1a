#include "apps/play/web/access.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <set>
#include <system_error>

#include "apps/terminal/console.h"
#include "io/base/text.h"

namespace worldgen::apps::play {
namespace {

// Any port will do, as a tunnel's differs from ours.
std::string without_port(const std::string& host) {
  const size_t colon = host.find_last_not_of("0123456789");
  return colon != std::string::npos && host[colon] == ':' ? host.substr(0, colon) : host;
}

// In a time that does not tell how much of a guess was right.
bool is_same_secret(std::string_view guess, std::string_view secret) {
  if (guess.size() != secret.size()) return false;
  int difference = 0;
  for (size_t i = 0; i < secret.size(); ++i) difference |= guess[i] ^ secret[i];
  return difference == 0;
}

}  // namespace

std::string random_secret() {
  std::array<uint8_t, 16> bytes{};
  if (getentropy(bytes.data(), bytes.size()) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot get random bytes");
  }
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

std::string machine_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? io::lower_case(name.data()) : "localhost";
}

void log_refusal(const std::string& reason) {
  constexpr size_t kMostInAMinute = 20;
  static std::mutex mutex;
  static std::set<std::string> logged;
  static std::chrono::steady_clock::time_point forget_at;
  const std::lock_guard lock(mutex);
  if (const auto now = std::chrono::steady_clock::now(); now >= forget_at) {
    logged.clear();
    forget_at = now + std::chrono::minutes(1);
  }
  if (logged.size() == kMostInAMinute || !logged.insert(reason).second) return;
  std::string text;  // a client's bytes above ASCII may be a terminal's controls
  for (const unsigned char c : reason)
    text += c < 0x80 ? std::string(1, static_cast<char>(c)) : fmt::format("\\x{:02x}", c);
  warn(fmt::format("refused a connection: {}{}", text,
                   logged.size() == kMostInAMinute ? " (no more are logged this minute)" : ""));
}

Access::Access(bool on_loopback, std::vector<std::string> further_names)
    : on_loopback_(on_loopback), further_names_(std::move(further_names)), names_(further_names_) {
  if (!on_loopback || !names_.empty()) token_ = random_secret();
  names_.emplace_back("localhost");
  if (!on_loopback) names_.push_back(machine_name());
}

bool Access::is_our_name(const std::string& name) const {
  if (std::ranges::count(names_, name) > 0) return true;
  std::array<uint8_t, 16> address{};
  if (name.starts_with('[') && name.ends_with(']')) {
    return inet_pton(AF_INET6, name.substr(1, name.size() - 2).c_str(), address.data()) == 1 &&
           (!on_loopback_ || name == "[::1]");
  }
  return inet_pton(AF_INET, name.c_str(), address.data()) == 1 &&
         (!on_loopback_ || address[0] == 127);
}

// A proxy may put our own address into Host, and then only Origin has the name that players see.
// Such a name always comes with a token.
bool Access::is_our_origin(const std::string& origin, const std::string& host) const {
  return std::ranges::any_of(
      std::array<std::string_view, 2>{"http://", "https://"}, [&](auto scheme) {
        if (!origin.starts_with(scheme)) return false;
        const std::string site = origin.substr(scheme.size());
        return site == host || std::ranges::count(further_names_, without_port(site)) > 0;
      });
}

std::optional<Response> Access::refusal(const Request& request) const {
  const std::string host = io::lower_case(request.host);
  if (!is_our_name(without_port(host))) {
    return Response{403, fmt::format("this server does not answer to the name {}; use its address, "
                                     "or start it with --allow-host NAME",
                                     io::quote(without_port(host)))};
  }
  if (request.origin) {
    const std::string origin = io::lower_case(*request.origin);
    if (!is_our_origin(origin, host)) {
      return Response{403, fmt::format("only this server's own page may use it, not one from {}; "
                                       "behind a proxy, start it with --allow-host NAME",
                                       io::quote(origin))};
    }
  }
  if (!token_.empty() && !is_same_secret(request.parameter("token"), token_)) {
    return Response{403, "the token is missing or wrong; open the address that worldgen printed"};
  }
  return std::nullopt;
}

}  // namespace worldgen::apps::play
