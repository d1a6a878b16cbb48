#include "services/cli/connection.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/address.h"
#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/cli/run_folder.h"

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

// For free(), or NULL if no private service has left its address there.
static char *read_address(const char *folder) {
  char *path = memory_format("%s/" CONNECTION_ADDRESS_FILE, folder);
  buffer *content = files_map(path, &(status){0});
  char *address =
      content ? memory_format("%.*s", (int)content->size, (const char *)content->data) : NULL;
  buffer_release(content);
  free(path);
  return address;
}

// Sets *address, for free(): that of the run's service if it is training, or else of a new one.
static bool reach_folder(connection *self, bool may_create, char **address, status *error) {
  bool is_run = run_folder_exists(self->where);
  char *folder = memory_format(is_run ? "%s/" RUN_FOLDER_STATE : "%s", self->where);
  if (is_run && !service_has_store(folder)) {
    status_set(error, STATUS_NOT_FOUND,
               "the run in '%s' has no store of its own: name its service with --service",
               self->where);
  } else if (check_folder(folder, may_create, error)) {
    service_options options = {.data = folder, .listen = "127.0.0.1:0", .takes_no_steps = true};
    self->own = service_start(&options, error);
    if (self->own) {
      *address = memory_string(service_address(self->own));
    } else if (error->code == STATUS_EXISTS && service_has_store(folder)) {
      if (is_run) *address = read_address(folder);
      status_set(error, STATUS_EXISTS, "%s: stop it, or give its HOST:PORT", error->message);
    }
  }
  free(folder);
  return *address != NULL;
}

static bool find_running(const char *where, char **address, status *error) {
  char *state = memory_format("%s/" RUN_FOLDER_STATE, where);
  *address = read_address(run_folder_exists(where) ? state : where);
  free(state);
  if (*address) return true;
  if (!files_exist(where)) return check_folder(where, false, error);
  return status_fail(error, STATUS_UNAVAILABLE,
                     "no private service runs on it; for another, give its HOST:PORT");
}

typedef enum folder_use { FOLDER_LOAD, FOLDER_CREATE, FOLDER_LEAVE } folder_use;

static bool open_place(connection *self, const char *where, const rpc_credential_files *files,
                       folder_use use, status *error) {
  *self = (connection){.where = where ? where : CONNECTION_DEFAULT};
  address_parts parts;
  bool is_address = address_split(self->where, &parts) && !files_exist(self->where);
  rpc_credentials credentials = {0};
  char *own_address = NULL;
  bool ok = is_address            ? rpc_credentials_load(&credentials, files, error)
            : use == FOLDER_LEAVE ? find_running(self->where, &own_address, error)
                                  : reach_folder(self, use == FOLDER_CREATE, &own_address, error);
  if (ok) {
    // The disk sets the pace, so shared memory would only be a second copy.
    self->client =
        client_create(&(client_options){.address = is_address ? self->where : own_address,
                                        .no_shared_memory = true,
                                        .credentials = &credentials});
  }
  rpc_credentials_clear(&credentials);
  free(own_address);
  return ok;
}

bool connection_open(connection *self, const char *where, const rpc_credential_files *files,
                     bool may_create, status *error) {
  return open_place(self, where, files, may_create ? FOLDER_CREATE : FOLDER_LOAD, error);
}

bool connection_open_running(connection *self, const char *where, const rpc_credential_files *files,
                             status *error) {
  return open_place(self, where, files, FOLDER_LEAVE, error);
}

bool connection_close(connection *self, bool ok, status *error) {
  client_destroy(self->client);
  status later;
  bool stopped = !self->own || service_stop(self->own, ok ? error : &later);
  *self = (connection){0};
  return ok && stopped;
}

bool connection_open_list(connection_list *self, const char *where,
                          const rpc_credential_files *files, status *error) {
  *self = (connection_list){memory_string(where ? where : CONNECTION_DEFAULT)};
  const char *separators = files_exist(self->places) ? "" : ",";
  bool ok = true;
  for (char *rest = self->places; ok && rest;) {
    connection next;
    ok = connection_open(&next, strsep(&rest, separators), files, false, error);
    size_t count = self->count;
    memory_append(self->items, count) = next;
    memory_append(self->clients, self->count) = next.client;
  }
  return ok;
}

bool connection_close_list(connection_list *self, bool ok, status *error) {
  for (size_t i = 0; i < self->count; i++) ok = connection_close(&self->items[i], ok, error);
  free(self->items);
  free((void *)self->clients);
  free(self->places);
  return ok;
}

bool connection_ask(const connection *self, void *message, void *response, status *error) {
  client_request request = {message, .limits.timeout_seconds = CONNECTION_PATIENCE_SECONDS};
  return client_call(self->client, &request, response, error);
}
