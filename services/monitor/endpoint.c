#include "services/monitor/endpoint.h"

#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/address.h"
#include "services/base/deferred.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/thread.h"
#include "services/monitor/household.h"
#include "services/monitor/process.h"
#include "services/rpc/port.h"

#define PATH "/metrics"

enum { MAX_CONNECTIONS = 128, IDLE_SECONDS = 10 };

#define HTTP_FUNCTIONS(X)                           \
  X(add_response_header)                            \
  X(create_response_from_buffer_with_free_callback) \
  X(destroy_response)                               \
  X(queue_response)                                 \
  X(start_daemon)                                   \
  X(stop_daemon)
#define POINTER(name) __typeof__(MHD_##name) *(name);
#define ENTRY(name) {"MHD_" #name, (void **)&http.name},

static struct {
  HTTP_FUNCTIONS(POINTER)
} http;
static const deferred_function http_functions[] = {HTTP_FUNCTIONS(ENTRY){NULL}};
static deferred_library http_library = {"microhttpd", 12, http_functions};

struct endpoint {
  struct MHD_Daemon *daemon;
};

// Takes over the text.
static enum MHD_Result reply(struct MHD_Connection *connection, unsigned code, char *text) {
  struct MHD_Response *response =
      http.create_response_from_buffer_with_free_callback(strlen(text), text, free);
  if (!response) abort();
  http.add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                           "text/plain; version=0.0.4; charset=utf-8");
  http.add_response_header(response, MHD_HTTP_HEADER_X_CONTENT_TYPE_OPTIONS, "nosniff");
  http.add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
  enum MHD_Result result = http.queue_response(connection, code, response);
  http.destroy_response(response);
  return result;
}

// NOLINTBEGIN(readability-non-const-parameter): the library gives the signature
static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **request) {
  (void)context, (void)version, (void)upload, (void)upload_size, (void)request;
  if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0) {
    return reply(connection, MHD_HTTP_METHOD_NOT_ALLOWED, memory_string("Only GET is served.\n"));
  }
  if (strcmp(path, PATH) != 0) {
    return reply(connection, MHD_HTTP_NOT_FOUND, memory_string("Only " PATH " is served.\n"));
  }
  page *all = page_create();
  process_write(all);
  page_ask_sources(all);
  return reply(connection, MHD_HTTP_OK, page_finish(all));
}
// NOLINTEND(readability-non-const-parameter)

bool endpoint_check(const char *address, status *error) {
  address_parts parts;
  return !address || household_is_address(address) || address_split(address, &parts) ||
         status_fail(error, STATUS_INVALID, "--metrics must be HOST:PORT, not '%s'", address);
}

static int listen_on(const char *address, int offset, status *error) {
  address_parts parts;
  if (!address_split(address, &parts)) return household_listen(address, error);
  char *own = memory_format("%s:%d", parts.host, parts.port ? parts.port + offset : 0);
  int listener = port_listen(own, &parts.port, error);
  free(own);
  if (listener >= 0) log_line("metrics are at http://%s:%d" PATH, parts.host, parts.port);
  return listener;
}

static struct MHD_Daemon *start_daemon(int listener) {
  sigset_t previous = thread_block_signals();
  struct MHD_Daemon *daemon = http.start_daemon(
      MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, NULL,
      MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
      MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
  thread_restore_signals(&previous);
  return daemon;
}

bool endpoint_start(endpoint **self, const char *address, int offset, status *error) {
  *self = NULL;
  if (!address) return true;
  int listener = deferred_load(&http_library, error) ? listen_on(address, offset, error) : -1;
  if (listener < 0) return status_wrap(error, "--metrics");
  process_note_start();
  endpoint started = {start_daemon(listener)};
  if (!started.daemon) return status_fail_errno(error, "cannot serve metrics on %s", address);
  *self = memory_copy(&started, sizeof started);
  return true;
}

void endpoint_stop(endpoint *self) {
  if (self) http.stop_daemon(self->daemon);
  free(self);
}
