// What a process proves itself with, and asks of others. Servers and channels take the same.
#ifndef SERVICES_RPC_CREDENTIALS_H
#define SERVICES_RPC_CREDENTIALS_H

#include "services/base/status.h"

// Paths. NULL stands for the environment's, and "" for none.
typedef struct rpc_credential_files {
  const char *tls_cert, *tls_key, *tls_ca, *token_file;
  bool insecure;
  const char *tls_name;  // no path, but the name itself
} rpc_credential_files;

// The files' contents, each of which may be NULL. {0} is none at all, which suits only loopback.
//
// A server speaks TLS if it has a certificate. It admits those with its token; with no token but
// an authority, those whose certificate that has signed; and with neither, everyone.
// A channel speaks TLS if it has a certificate or an authority, and sends its token with each call.
typedef struct rpc_credentials {
  char *certificate, *key, *authority;  // PEM
  char *token;
  char *read_token;   // a server admits its holders to the methods that only read
  bool insecure;      // lifts the rules for hosts that are not loopback
  char *server_name;  // a channel expects it in certificates, in place of the host
} rpc_credentials;

// Reads and checks the files. Clear `self` after a failure too.
bool rpc_credentials_load(rpc_credentials *self, const rpc_credential_files *files, status *error);

// Adds a server's read-only token, from a path like those above.
bool rpc_credentials_load_reader(rpc_credentials *self, const char *path, status *error);

// Makes the given files the environment's, for the processes that this one starts.
void rpc_credentials_export(const rpc_credential_files *files);

rpc_credentials rpc_credentials_copy(const rpc_credentials *self);  // NULL gives {0}
void rpc_credentials_clear(rpc_credentials *self);

// Whether they are enough to listen on this host, or to call this HOST:PORT.
bool rpc_credentials_check_server(const rpc_credentials *self, const char *host, status *error);
bool rpc_credentials_check_channel(const rpc_credentials *self, const char *address, status *error);

static inline bool rpc_credentials_call_with_tls(const rpc_credentials *self) {
  return self->certificate || self->authority;
}

static inline bool rpc_credentials_ask_for_certificates(const rpc_credentials *self) {
  return self->certificate && self->authority && !self->token;
}

#endif
