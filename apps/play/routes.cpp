#include "apps/play/routes.h"

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <cstdlib>
#include <utility>

#include "apps/play/page/page.h"
#include "apps/terminal/console.h"
#include "core/base/error.h"
#include "io/base/text.h"

namespace worldgen::apps::play {
namespace {

namespace fs = std::filesystem;

Route answer(Response response) {
  return {.serve = [response = std::move(response)](const std::string& /*body*/,
                                                    const Reply& reply) { reply(response); }};
}

// The query is not logged, as it holds the token.
Route refuse(const Request& request, Response response) {
  log_refusal(fmt::format("{}: {}", io::quote(request.path), response.body));
  return answer(std::move(response));
}

// The policy lets the browser run this page's own style and script, and load nothing from
// elsewhere.
Response page() {
  const std::string nonce = random_secret();
  return {200,
          boost::replace_all_copy(std::string(kPage), "{nonce}", nonce),
          "text/html; charset=utf-8",
          {{"Content-Security-Policy",
            fmt::format("default-src 'none'; script-src 'nonce-{0}'; style-src 'nonce-{0}'; "
                        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
                        "frame-ancestors 'none'",
                        nonce)},
           {"Referrer-Policy", "same-origin"}}};
}

Response download(const std::string& name, std::string type) {
  return {200,
          "",
          std::move(type),
          {{"Content-Disposition", fmt::format("attachment; filename=\"{}\"", name)}}};
}

// `work` replies, unless it throws.
void work_on(Worker& worker, const Reply& reply, std::function<void()> work) {
  worker.post([reply, work = std::move(work)] {
    try {
      work();
    } catch (const InputError& error) {
      reply({400, error.what()});
    } catch (const std::exception&) {
      reply({500, message_of(std::current_exception())});
    }
  });
}

class TemporaryFolder {
 public:
  TemporaryFolder() : name_(scratch_folder() / "worldgen-XXXXXX") {
    if (::mkdtemp(name_.data()) == nullptr) io::throw_file_error(scratch_folder(), "write");
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(name_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  fs::path path() const { return name_; }

 private:
  std::string name_;
};

void write_video(const FrameSpool& spool, const io::OutputSpec& spec,
                 const Connection& connection) {
  io::check_settings(spec);
  const std::unique_ptr<io::Sink> sink = io::open_sink(spec);
  spool.read([&](std::string_view picture) {
    if (connection.is_gone()) throw std::runtime_error("the client has left");
    const std::vector<uint8_t> pixels = io::decode_still(picture, spec.shape);
    sink->write({{}, pixels});
  });
  sink->finish();
  sink->publish(io::Ending::kComplete);
}

}  // namespace

Route Routes::route(const Request& request) {
  if (std::optional<Response> refusal = access_.refusal(request))
    return refuse(request, std::move(*refusal));
  // The page's own addresses are relative, so it must be loaded with the final slash.
  if (!base_path_.empty() && request.path == base_path_) {
    const std::string page = fs::path(base_path_).filename().string() + '/' + access_.query();
    return answer({.status = 302, .body = "", .headers = {{"Location", page}}});
  }
  if (!request.path.starts_with(base_path_ + '/'))
    return refuse(request,
                  {404, fmt::format("there is no such page; this server is at {}/", base_path_)});
  const std::string path = request.path.substr(base_path_.size());
  const bool is_transfer =
      path == "/picture" || path == "/bundle.zip" || path == "/video.mp4" || path == "/video.mkv";
  if (!is_transfer && path != "/" && path != "/socket")
    return refuse(
        request,
        {404, "there is no such page; if a proxy passes its prefix on, give that as --base-path"});
  const std::string method = path == "/picture" ? "POST" : "GET";
  if (request.method != method) {
    return answer({.status = 405, .body = "this takes " + method, .headers = {{"Allow", method}}});
  }
  if (is_transfer) return route_transfer(request, path);
  if (path == "/") return answer(page());
  if (!request.is_websocket) {
    return refuse(request, {400,
                            "this takes a WebSocket; a proxy must use HTTP/1.1, and pass on the "
                            "Upgrade and Connection headers"});
  }
  return {.open = [this](const std::shared_ptr<Socket>& socket) {
    auto connection = scheduler_.admit(socket);
    if (!connection) log_refusal("the server is full or stopping; see --players");
    return connection;
  }};
}

Route Routes::route_transfer(const Request& request, const fs::path& path) {
  const auto connection = scheduler_.find(std::string(request.parameter("key")));
  if (!connection) return answer({404, "there is no world with this key; reload the page"});
  const std::shared_ptr<void> transfer = connection->begin_transfer();
  if (!transfer) return answer({429, "wait for your other uploads and downloads to end"});

  return {.serve =
              [this, connection, transfer, path](std::string body, const Reply& reply) {
                if (path == "/picture") return upload(connection, std::move(body), reply);
                if (path == "/bundle.zip") return send_bundle(connection, reply);
                send_video(connection, path.extension(), reply);
              },
          .body_limit = path == "/picture" ? kMaxUploadBytes : 0};
}

void Routes::upload(const std::shared_ptr<Connection>& connection, std::string file,
                    const Reply& reply) {
  work_on(files_, reply, [this, connection, reply, file = std::move(file)] {
    if (connection->is_gone()) return;
    connection->push(
        Reset{.picture = fit_start_picture(file, "the upload", setup_.model.frame_shape(),
                                           setup_.fit, kMaxUploadPixels)});
    reply({200, "the world starts from this picture"});
  });
}

void Routes::send_bundle(const std::shared_ptr<Connection>& connection, const Reply& reply) {
  connection->with_recording(0, [this, reply](Recording& recording) {
    work_on(files_, reply, [this, reply, bundle = recording.bundle()]() mutable {
      if (bundle.frames == 0) return reply({409, "there are no frames yet"});
      bundle.fingerprint = setup_.model.fingerprint();
      setup_.model.check_unchanged();
      Response response = download("worldgen-bundle.zip", "application/zip");
      response.body = io::bundle_bytes(bundle);
      reply(std::move(response));
    });
  });
}

void Routes::send_video(const std::shared_ptr<Connection>& connection, const std::string& extension,
                        const Reply& reply) {
  if (setup_.record_bytes == 0) return reply({409, "the server keeps no video (--record-mib 0)"});
  connection->with_recording(0, [this, connection, extension, reply](Recording& recording) {
    if (recording.spool().empty()) return reply({409, "there are no recorded frames yet"});
    work_on(videos_, reply, [this, connection, extension, reply, spool = recording.spool()] {
      const TemporaryFolder folder;
      const std::string name = "worldgen" + extension;
      Response response = download(name, extension == ".mp4" ? "video/mp4" : "video/x-matroska");
      response.file = folder.path() / name;
      write_video(spool, {response.file, setup_.model.frame_shape(), 1, setup_.video}, *connection);
      setup_.model.check_unchanged();
      reply(std::move(response));
    });
  });
}

}  // namespace worldgen::apps::play
