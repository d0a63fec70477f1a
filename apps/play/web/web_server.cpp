#include "apps/play/web/web_server.h"

#include <fmt/format.h>

#include <atomic>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core.hpp>
#include <boost/beast/http.hpp>
#include <boost/beast/websocket.hpp>
#include <chrono>
#include <deque>
#include <limits>
#include <thread>

#include "apps/play/web/access.h"
#include "apps/terminal/console.h"
#include "core/base/error.h"
#include "io/base/text.h"

namespace worldgen::apps::play {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
namespace websocket = beast::websocket;
using asio::ip::tcp;
using Error = beast::error_code;
using namespace std::chrono_literals;

constexpr size_t kMaxHeaderBytes = 32 << 10;  // other programs' cookies for localhost come too
constexpr size_t kMaxBacklog = 1024;
constexpr auto kHeaderTime = 10s;
constexpr auto kUploadTime = 120s;
constexpr auto kSilenceTime = 30s;  // a WebSocket is pinged after half of it
constexpr auto kClosingTime = 2s;

// A connection holds a copy, so that use_count() counts them.
using Ticket = std::shared_ptr<const int>;

// Each io_context has one thread, so a connection's handlers need no lock.
class SocketSession final : public Socket, public std::enable_shared_from_this<SocketSession> {
 public:
  SocketSession(tcp::socket socket, Ticket ticket)
      : executor_(socket.get_executor()), stream_(std::move(socket)), ticket_(std::move(ticket)) {}

  void accept(const http::request<http::string_body>& request, Route route) {
    stream_.set_option(websocket::stream_base::timeout{kClosingTime, kSilenceTime, true});
    stream_.read_message_max(kMaxMessageBytes);
    stream_.auto_fragment(false);
    stream_.async_accept(request, [self = shared_from_this(), route = std::move(route)](Error e) {
      if (e) return;
      self->listener_ = route.open(self);
      if (self->listener_) self->read();
    });
  }

  void send(std::string message, bool binary) override {
    enqueue({binary ? Kind::kBinary : Kind::kText, std::move(message)});
  }
  void close() override { enqueue({Kind::kClose, {}}); }
  size_t backlog() const override { return backlog_; }

 private:
  enum class Kind { kText, kBinary, kClose };
  struct Outgoing {
    Kind kind;
    std::string bytes;
  };

  void read() {
    stream_.async_read(incoming_, [self = shared_from_this()](Error error, size_t size) {
      if (error) return self->drop();
      if (!self->listener_) return;
      self->listener_->on_message({static_cast<const char*>(self->incoming_.data().data()), size});
      self->incoming_.clear();
      self->read();
    });
  }

  void enqueue(Outgoing message) {
    ++backlog_;
    asio::post(executor_, [self = shared_from_this(), message = std::move(message)]() mutable {
      if (self->outgoing_.size() >= kMaxBacklog) return self->drop();
      self->outgoing_.push_back(std::move(message));
      if (self->outgoing_.size() == 1) self->write();
    });
  }

  void write() {
    const Outgoing& message = outgoing_.front();
    if (message.kind == Kind::kClose) {
      return stream_.async_close(websocket::close_code::going_away,
                                 [self = shared_from_this()](Error) { self->drop(); });
    }
    stream_.binary(message.kind == Kind::kBinary);
    stream_.async_write(asio::buffer(message.bytes), [self = shared_from_this()](Error e, size_t) {
      if (e) return self->drop();
      self->outgoing_.pop_front();
      --self->backlog_;
      if (!self->outgoing_.empty()) self->write();
    });
  }

  void drop() {
    Error ignored;
    stream_.next_layer().close(ignored);
    if (listener_) std::exchange(listener_, nullptr)->on_closed();
  }

  tcp::socket::executor_type executor_;
  websocket::stream<tcp::socket, false> stream_;
  Ticket ticket_;
  beast::flat_buffer incoming_;
  std::deque<Outgoing> outgoing_;
  std::atomic<size_t> backlog_ = 0;
  std::shared_ptr<SocketListener> listener_;
};

class HttpSession : public std::enable_shared_from_this<HttpSession> {
 public:
  HttpSession(tcp::socket socket, Ticket ticket, const Router& router)
      : executor_(socket.get_executor()),
        stream_(std::move(socket)),
        ticket_(std::move(ticket)),
        router_(router) {}

  void start() {
    asio::post(executor_, [self = shared_from_this()] { self->read_header(); });
  }

 private:
  template <typename Body>
  struct Outgoing {
    explicit Outgoing(http::response<Body> whole) : message(std::move(whole)) {}

    http::response<Body> message;
    http::response_serializer<Body> serializer{message};  // notes a file's size at once
  };

  void read_header() {
    parser_.header_limit(kMaxHeaderBytes);
    parser_.body_limit(std::numeric_limits<uint64_t>::max());  // until the route is known
    stream_.expires_after(kHeaderTime);
    http::async_read_header(stream_, buffer_, parser_,
                            [self = shared_from_this()](Error e, size_t) {
                              if (e == http::error::header_limit) {
                                log_refusal("its header is past 32 KiB");
                                return self->reply({431, "the header is past 32 KiB"});
                              }
                              if (e) return self->reply({400, "this is not a whole HTTP request"});
                              self->route();
                            });
  }

  Request describe() const {
    const auto& message = parser_.get();
    const std::string target(message.target());
    const size_t mark = std::min(target.find('?'), target.size());
    Request request{std::string(message.method_string()),
                    target.substr(0, mark),
                    target.substr(std::min(mark + 1, target.size())),
                    std::string(message[http::field::host]),
                    std::nullopt,
                    websocket::is_upgrade(message)};
    if (message.count(http::field::origin) > 0) {
      request.origin = std::string(message[http::field::origin]);
    }
    return request;
  }

  void route() {
    route_ = router_(describe());
    if (route_.open) {
      return std::make_shared<SocketSession>(stream_.release_socket(), ticket_)
          ->accept(parser_.get(), std::move(route_));
    }
    if (route_.body_limit == 0) return serve();
    if (parser_.chunked()) return reply({411, "an upload needs a Content-Length"});
    if (parser_.content_length().value_or(0) > route_.body_limit) {
      return reply(
          {413, fmt::format("the limit for an upload is {} MiB", route_.body_limit >> 20)});
    }
    stream_.expires_after(kUploadTime);
    http::async_read(stream_, buffer_, parser_, [self = shared_from_this()](Error error, size_t) {
      if (!error) self->serve();
    });
  }

  void serve() {
    route_.serve(std::move(parser_.get().body()), [self = shared_from_this()](Response response) {
      self->reply(std::move(response));
    });
  }

  // From any thread.
  void reply(Response response) {
    if (response.file.empty()) return send<http::string_body>(response, response.body);
    http::file_body::value_type file;
    Error error;
    file.open(response.file.c_str(), beast::file_mode::scan, error);
    if (error) return reply({500, "cannot read the file back: " + error.message()});
    send<http::file_body>(response, file);
  }

  template <typename Body>
  void send(const Response& response, typename Body::value_type& body) {
    http::response<Body> message;
    message.result(response.status);
    message.set(http::field::content_type, response.type);
    message.set(http::field::cache_control, "no-store");
    message.set("X-Content-Type-Options", "nosniff");
    for (const auto& [name, value] : response.headers) message.set(name, value);
    message.keep_alive(false);
    message.body() = std::move(body);
    message.prepare_payload();
    const auto outgoing = std::make_shared<Outgoing<Body>>(std::move(message));
    asio::post(executor_, [self = shared_from_this(), outgoing] { self->write(outgoing); });
  }

  // In pieces, so that a download may take long as long as it moves.
  template <typename Body>
  void write(const std::shared_ptr<Outgoing<Body>>& outgoing) {
    stream_.expires_after(kSilenceTime);
    http::async_write_some(
        stream_, outgoing->serializer, [self = shared_from_this(), outgoing](Error error, size_t) {
          if (error) return;
          outgoing->serializer.is_done() ? self->finish() : self->write(outgoing);
        });
  }

  void finish() {
    route_ = {};
    Error ignored;
    stream_.socket().shutdown(tcp::socket::shutdown_send, ignored);
    stream_.expires_after(kClosingTime);
    discard_input();
  }

  // Closing with a refused upload unread would reset the connection, and lose the response.
  void discard_input() {
    buffer_.clear();
    stream_.async_read_some(buffer_.prepare(kMaxHeaderBytes),
                            [self = shared_from_this()](Error error, size_t) {
                              if (!error) self->discard_input();
                            });
  }

  tcp::socket::executor_type executor_;
  beast::tcp_stream stream_;
  Ticket ticket_;
  const Router& router_;
  Route route_;
  beast::flat_buffer buffer_;
  http::request_parser<http::string_body> parser_;
};

asio::ip::address address_of(const std::string& text) {
  Error error;
  asio::ip::address address =
      asio::ip::make_address(text == "localhost" ? "127.0.0.1" : text, error);
  if (!error) return address;
  throw InputError("--host: expected an IP address, such as 0.0.0.0, found " + io::quote(text));
}

// A handler that throws, as for lack of memory, takes only its own connection with it.
void run_handlers(asio::io_context& context) {
  const auto keep_running = asio::make_work_guard(context);
  while (!context.stopped()) {
    try {
      context.run();
    } catch (const std::exception&) {
      warn("a connection failed: " + message_of(std::current_exception()));
    }
  }
}

class Listener final : public WebServer {
 public:
  Listener(const std::string& address, int port)
      : endpoint_(address_of(address), static_cast<uint16_t>(port)) {
    try {
      acceptor_ = tcp::acceptor(accepting_, endpoint_);
      endpoint_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& failure) {
      const bool not_here = failure.code().value() == EADDRNOTAVAIL;
      throw InputError(fmt::format("cannot listen on {}, port {}: {}; choose another {}", address,
                                   port, failure.code().message(), not_here ? "--host" : "--port"));
    }
  }

  ~Listener() override { stop(); }

  int port() const override { return endpoint_.port(); }
  bool is_loopback() const override { return endpoint_.address().is_loopback(); }

  std::string url_host() const override {
    const asio::ip::address address = endpoint_.address();
    if (address.is_unspecified()) return "";
    return address.is_v6() ? "[" + address.to_string() + "]" : address.to_string();
  }

  void start(Router router, size_t threads, size_t max_connections) override {
    router_ = std::move(router);
    max_connections_ = max_connections;
    for (size_t i = 0; i < threads; ++i) {
      threads_.emplace_back(run_handlers, std::ref(contexts_.emplace_back()));
    }
    accept();
    threads_.emplace_back(run_handlers, std::ref(accepting_));
  }

  void stop() override {
    if (threads_.empty()) return;
    accepting_.stop();
    for (int i = 0; i < 50 && ticket_.use_count() > 1; ++i) std::this_thread::sleep_for(10ms);
    for (asio::io_context& context : contexts_) context.stop();
    threads_.clear();
  }

 private:
  void accept() {
    const tcp::socket::executor_type home =
        contexts_[accepted_++ % contexts_.size()].get_executor();
    acceptor_.async_accept(home, [this](Error error, tcp::socket socket) {
      if (error) std::this_thread::sleep_for(50ms);  // such as too many open files
      accept();
      if (error) return;
      if (static_cast<size_t>(ticket_.use_count()) > max_connections_)
        return log_refusal(fmt::format("{} are open already", max_connections_));
      socket.set_option(tcp::no_delay(true), error);
      std::make_shared<HttpSession>(std::move(socket), ticket_, router_)->start();
    });
  }

  tcp::endpoint endpoint_;
  Router router_;
  Ticket ticket_ = std::make_shared<int>();
  size_t max_connections_ = 0, accepted_ = 0;
  std::deque<asio::io_context> contexts_;
  asio::io_context accepting_;
  tcp::acceptor acceptor_{accepting_};
  std::vector<std::jthread> threads_;
};

}  // namespace

std::string_view Request::parameter(std::string_view name) const {
  for (std::string_view rest = query; !rest.empty();) {
    const std::string_view pair = rest.substr(0, rest.find('&'));
    if (pair.starts_with(name) && pair.substr(name.size()).starts_with('=')) {
      return pair.substr(name.size() + 1);
    }
    rest.remove_prefix(std::min(pair.size() + 1, rest.size()));
  }
  return {};
}

std::unique_ptr<WebServer> listen_on(const std::string& address, int port) {
  return std::make_unique<Listener>(address, port);
}

}  // namespace worldgen::apps::play
