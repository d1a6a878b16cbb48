#include "services/client/library/connection.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/address.h"
#include "services/base/memory.h"
#include "services/client/library/process.h"

// More would not copy faster.
enum { MAX_COPY_THREADS = 8 };

enum { DEFAULT_RECONNECT_SECONDS = 60 };

wp_service *connection_retain(wp_service *self) {
  self->references++;
  return self;
}

void connection_release(wp_service *self) {
  if (--self->references) return;
  client_destroy(self->client);
  pool_destroy(self->threads);
  child_destroy(self->private_service);
  free(self);
}

static bool check_address(const char *address, status *error) {
  address_parts parts;
  return (address_split(address, &parts) && parts.port) ||
         status_fail(error, STATUS_INVALID,
                     "'%s' is not HOST:PORT; for a folder of that name, write './%s'", address,
                     address);
}

static bool create_client(wp_service *self, const char *address, const wp_connect_options *options,
                          status *error) {
  rpc_credential_files files = {options->tls_cert, options->tls_key, options->tls_ca,
                                options->token_file, options->insecure};
  rpc_credentials credentials = {0};
  if (self->private_service || rpc_credentials_load(&credentials, &files, error)) {
    self->threads = pool_create(MINIMUM(pool_processors(), MAX_COPY_THREADS));
    self->client = client_create(
        &(client_options){address, options->no_shared_memory, self->threads, &credentials});
  }
  rpc_credentials_clear(&credentials);
  return self->client != NULL;
}

static bool establish(wp_service *self, const char *where, const wp_connect_options *options,
                      void *greeting, visit *now) {
  if (!where || !*where) {
    return status_fail(&now->error, STATUS_INVALID, "a service is HOST:PORT or a folder");
  }
  if (strchr(where, '/') || !strchr(where, ':')) {
    self->private_service = child_start(where, options, now);
    if (!self->private_service) return false;
    where = child_address(self->private_service);
  } else if (options->memory || options->threads) {
    return status_fail(&now->error, STATUS_INVALID,
                       "memory and threads are for a private service, and %s is none", where);
  } else if (!check_address(where, &now->error)) {
    return false;
  }
  if (!create_client(self, where, options, &now->error)) return false;
  now->service = self;
  // To be denied it is to be known as a reader.
  if (!visit_exchange(now, (client_request){greeting}, NULL) && now->error.code != STATUS_DENIED)
    return false;
  // Nothing starts a private service again.
  if (self->private_service) return true;
  self->reconnect_seconds =
      options->reconnect_seconds == 0 ? DEFAULT_RECONNECT_SECONDS : options->reconnect_seconds;
  return true;
}

wp_service *connection_open(const char *where, const wp_connect_options *options, void *greeting,
                            wp_call *call) {
  static const wp_connect_options defaults;
  if (!options) options = &defaults;
  wp_service *self = memory_new(wp_service, 1);
  self->references = 1;
  self->timeout_seconds = options->timeout_seconds;
  visit now;
  bool ok = visit_begin(&now, self, call);
  now.service = NULL;
  if (visit_end(&now, ok && establish(self, where, options, greeting, &now))) return self;
  wp_service_free(self);
  return NULL;
}

wp_service *wp_connect(const char *where, const wp_connect_options *options, wp_call *call) {
  return connection_open(where, options, &(PbShareRequest)PB_SHARE_REQUEST__INIT, call);
}

const char *wp_address(const wp_service *service) { return client_address(service->client); }

bool wp_close(wp_service *service, wp_call *call) {
  visit now;
  bool ok = visit_begin(&now, NULL, call);
  if (!ok) return visit_end(&now, process_is_forked());
  service->is_closed = true;
  allocations_drop_spares(&service->memory);
  return visit_end(&now, !service->private_service || child_stop(service->private_service, &now));
}

void wp_service_free(wp_service *service) {
  if (!service || process_is_forked()) return;
  wp_close(service, &(wp_call){0});
  connection_release(service);
}
