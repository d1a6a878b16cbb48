#include "services/cli/connection.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/address.h"
#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/cli/run_folder.h"

static const double PATIENCE_SECONDS = 20;

static bool check_folder(const char *folder, bool may_create, status *error) {
  if (service_has_store(folder)) return true;
  if (files_exist(folder)) {
    return may_create ||
           status_fail(error, STATUS_NOT_FOUND, "'%s' is neither a store nor a run", folder);
  }
  // A bare word is more likely a host without its port than a folder to make.
  if (may_create && strchr(folder, '/')) return true;
  return status_fail(error, STATUS_NOT_FOUND, "'%s' is neither HOST:PORT nor a folder%s%s", folder,
                     may_create ? "; to begin a store there, write ./" : "",
                     may_create ? folder : "");
}

static bool start_own(connection *self, bool may_create, status *error) {
  bool is_run = run_folder_exists(self->where);
  char *folder = memory_format(is_run ? "%s/" RUN_FOLDER_STATE : "%s", self->where);
  if (is_run && !service_has_store(folder)) {
    status_set(error, STATUS_NOT_FOUND,
               "the run in '%s' has no store of its own: name its service with --service",
               self->where);
  } else if (check_folder(folder, may_create, error)) {
    self->own = service_start(&(service_options){.data = folder, .listen = "127.0.0.1:0"}, error);
    if (!self->own && error->code == STATUS_EXISTS && service_has_store(folder)) {
      status_set(error, STATUS_EXISTS, "%s: stop it, or give its HOST:PORT", error->message);
    }
  }
  free(folder);
  return self->own != NULL;
}

bool connection_open(connection *self, const char *where, const rpc_credential_files *files,
                     bool may_create, status *error) {
  *self = (connection){.where = where ? where : CONNECTION_DEFAULT};
  address_parts parts;
  bool is_address = address_split(self->where, &parts) && !files_exist(self->where);
  rpc_credentials credentials = {0};
  bool ok = is_address ? rpc_credentials_load(&credentials, files, error)
                       : start_own(self, may_create, error);
  if (ok) {
    // The disk sets the pace, so shared memory would only be a second copy.
    self->client = client_create(
        &(client_options){.address = is_address ? self->where : service_address(self->own),
                          .no_shared_memory = true,
                          .credentials = &credentials});
  }
  rpc_credentials_clear(&credentials);
  return ok;
}

bool connection_close(connection *self, bool ok, status *error) {
  client_destroy(self->client);
  status later;
  bool stopped = !self->own || service_stop(self->own, ok ? error : &later);
  *self = (connection){0};
  return ok && stopped;
}

bool connection_ask(const connection *self, void *message, void *response, status *error) {
  client_request request = {message, .limits.timeout_seconds = PATIENCE_SECONDS};
  return client_call(self->client, &request, response, error);
}
