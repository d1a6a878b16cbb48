// The service that a subcommand talks to: a running one, or its own on a folder that is at rest.
#ifndef SERVICES_CLI_CONNECTION_H
#define SERVICES_CLI_CONNECTION_H

#include "services/cli/credentials.h"
#include "services/client/client.h"
#include "services/parameter/service.h"

#define CONNECTION_DEFAULT "127.0.0.1:7070"
#define CONNECTION_ADDRESS_FILE "ADDRESS"  // in the store of a private service, while it runs
enum { CONNECTION_PATIENCE_SECONDS = 20 };

// --service and the credentials, for a table whose struct has the fields `service` and `files`.
#define CONNECTION_OPTIONS(type)                                                  \
  {"service", KEY_TEXT, offsetof(type, service),                                  \
   .help =                                                                        \
       "HOST:PORT, a run's folder, or that of a store that no process holds. By " \
       "default " CONNECTION_DEFAULT "."},                                        \
      CREDENTIAL_OPTIONS(type)

typedef struct connection {
  const char *where;  // as the user gave it
  client *client;
  service *own;  // NULL for a service that others may be using
} connection;

// `where` is NULL for the default. Only with `may_create` does a path become a new store.
// Call connection_close after a failure too.
bool connection_open(connection *self, const char *where, const rpc_credential_files *files,
                     bool may_create, status *error);

// The same for a service that is running. It leaves a folder at rest alone, and fails.
bool connection_open_running(connection *self, const char *where, const rpc_credential_files *files,
                             status *error);

// Returns whether the work, which went as `ok` says, and the closing both went well. The earlier
// error is the one that is kept.
bool connection_close(connection *self, bool ok, status *error);

typedef struct connection_list {
  char *places;
  connection *items;
  client **clients;  // the items'
  size_t count;
} connection_list;

// The same two for several, between commas.
bool connection_open_list(connection_list *self, const char *where,
                          const rpc_credential_files *files, status *error);
bool connection_close_list(connection_list *self, bool ok, status *error);

// A call that moves no tensors, and so must be answered soon. `response` is client_call's.
bool connection_ask(const connection *self, void *message, void *response, status *error);

#endif
