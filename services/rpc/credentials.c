#include "services/rpc/credentials.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/address.h"
#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/rpc/pem.h"

#define CERT_VARIABLE "WEIGHPOINT_TLS_CERT"
#define KEY_VARIABLE "WEIGHPOINT_TLS_KEY"
#define CA_VARIABLE "WEIGHPOINT_TLS_CA"
#define NAME_VARIABLE "WEIGHPOINT_TLS_NAME"
#define TOKEN_VARIABLE "WEIGHPOINT_TOKEN_FILE"
#define READ_TOKEN_VARIABLE "WEIGHPOINT_READ_TOKEN_FILE"
#define INSECURE_VARIABLE "WEIGHPOINT_INSECURE"

#define OR_INSECURE "; on a network that you trust, say --insecure or set " INSECURE_VARIABLE "=1"

enum { MAX_PEM_BYTES = 1 << 20, MAX_TOKEN_BYTES = 4096 };

// NULL for none.
static const char *choose_path(const char *given, const char *variable) {
  const char *path = given ? given : getenv(variable);
  return path && *path ? path : NULL;
}

static void forget(char **secret) {
  if (*secret) explicit_bzero(*secret, strlen(*secret));
  free(*secret);
  *secret = NULL;
}

// Not mapped, since a secret may come through a pipe.
static bool read_text(const char *path, size_t limit, char **text, status *error) {
  *text = memory_new(char, limit + 2);
  FILE *file = fopen(path, "re");
  size_t size = file ? fread(*text, 1, limit + 1, file) : 0;
  int cause = !file || ferror(file) ? errno : 0;
  if (file) fclose(file);
  if (cause) return status_fail(error, STATUS_INVALID, "%s", strerror(cause));
  if (size > limit) return status_fail(error, STATUS_INVALID, "it has over %zu bytes", limit);
  return strlen(*text) == size || status_fail(error, STATUS_INVALID, "it is not text");
}

static bool trim_token(char *token, status *error) {
  size_t length = strlen(token);
  while (length && strchr("\r\n", token[length - 1])) token[--length] = '\0';
  for (size_t i = 0; i < length; i++) {
    if (token[i] > ' ' && token[i] <= '~') continue;
    return status_fail(error, STATUS_INVALID, "a token is one line of ASCII without spaces");
  }
  return length || status_fail(error, STATUS_INVALID, "it is empty");
}

// What names no file may be the secret itself, given in place of its path.
static bool blame_secret(const char *what, const char *path, status *error) {
  if (files_exist(path)) return status_wrap(error, "%s '%s'", what, path);
  return status_wrap(error, "%s (its path is not shown, in case that is the secret itself)", what);
}

static bool read_token(const char *what, const char *path, char **token, status *error) {
  return !path || (read_text(path, MAX_TOKEN_BYTES, token, error) && trim_token(*token, error)) ||
         blame_secret(what, path, error);
}

static bool read_identity(rpc_credentials *self, const char *certificate, const char *key,
                          status *error) {
  if (!certificate && !key) return true;
  if (!certificate || !key) {
    return status_fail(error, STATUS_INVALID, "a TLS %s",
                       key ? "key needs its certificate (--tls-cert, $" CERT_VARIABLE ")"
                           : "certificate needs its key (--tls-key, $" KEY_VARIABLE ")");
  }
  if (!read_text(certificate, MAX_PEM_BYTES, &self->certificate, error) ||
      !pem_check_certificates(self->certificate, error) ||
      !pem_check_dates(self->certificate, error)) {
    return status_wrap(error, "the TLS certificate '%s'", certificate);
  }
  return (read_text(key, MAX_PEM_BYTES, &self->key, error) &&
          pem_check_key(self->key, self->certificate, error)) ||
         blame_secret("the TLS key", key, error);
}

static bool read_authority(const char *path, char **authority, status *error) {
  return !path ||
         (read_text(path, MAX_PEM_BYTES, authority, error) &&
          pem_check_certificates(*authority, error)) ||
         status_wrap(error, "the TLS CA '%s'", path);
}

static bool read_server_name(const char *given, char **name, status *error) {
  if (!given) return true;
  *name = memory_string(given);
  return !strpbrk(given, ":/*, \t\r\n") ||
         status_fail(error, STATUS_INVALID, "the TLS name must be a host name, not '%s'", given);
}

bool rpc_credentials_load(rpc_credentials *self, const rpc_credential_files *files, status *error) {
  const char *insecure = getenv(INSECURE_VARIABLE);
  *self = (rpc_credentials){.insecure = files->insecure || (insecure && !strcmp(insecure, "1"))};
  return read_identity(self, choose_path(files->tls_cert, CERT_VARIABLE),
                       choose_path(files->tls_key, KEY_VARIABLE), error) &&
         read_authority(choose_path(files->tls_ca, CA_VARIABLE), &self->authority, error) &&
         read_server_name(choose_path(files->tls_name, NAME_VARIABLE), &self->server_name, error) &&
         read_token("the token file", choose_path(files->token_file, TOKEN_VARIABLE), &self->token,
                    error);
}

bool rpc_credentials_load_reader(rpc_credentials *self, const char *path, status *error) {
  if (!read_token("the read-only token file", choose_path(path, READ_TOKEN_VARIABLE),
                  &self->read_token, error))
    return false;
  if (!self->read_token || rpc_credentials_ask_for_certificates(self)) return true;
  if (!self->token) {
    return status_fail(error, STATUS_INVALID,
                       "a read-only token needs --token-file or mutual TLS beside it, or everyone "
                       "else could write");
  }
  return strcmp(self->token, self->read_token) != 0 ||
         status_fail(error, STATUS_INVALID, "the read-only token must differ from the other");
}

static void export_path(const char *variable, const char *given) {
  if (given) setenv(variable, given, true);
}

void rpc_credentials_export(const rpc_credential_files *files) {
  export_path(CERT_VARIABLE, files->tls_cert);
  export_path(KEY_VARIABLE, files->tls_key);
  export_path(CA_VARIABLE, files->tls_ca);
  export_path(NAME_VARIABLE, files->tls_name);
  export_path(TOKEN_VARIABLE, files->token_file);
  if (files->insecure) setenv(INSECURE_VARIABLE, "1", true);
}

static char *copy_text(const char *text) { return text ? memory_string(text) : NULL; }

rpc_credentials rpc_credentials_copy(const rpc_credentials *self) {
  if (!self) return (rpc_credentials){0};
  return (rpc_credentials){copy_text(self->certificate), copy_text(self->key),
                           copy_text(self->authority),   copy_text(self->token),
                           copy_text(self->read_token),  self->insecure,
                           copy_text(self->server_name)};
}

void rpc_credentials_clear(rpc_credentials *self) {
  free(self->certificate);
  free(self->authority);
  free(self->server_name);
  forget(&self->key);
  forget(&self->token);
  forget(&self->read_token);
  *self = (rpc_credentials){0};
}

bool rpc_credentials_check_server(const rpc_credentials *self, const char *host, status *error) {
  bool is_guarded = self->certificate && (self->token || self->authority);
  if (is_guarded || self->insecure || address_is_loopback(host)) return true;
  return status_fail(error, STATUS_INVALID,
                     "'%s' is not a loopback address, so listening there needs %s--token-file or, "
                     "for mutual TLS, --tls-ca" OR_INSECURE,
                     host, self->certificate ? "" : "--tls-cert and --tls-key, with ");
}

bool rpc_credentials_check_channel(const rpc_credentials *self, const char *address,
                                   status *error) {
  address_parts parts;
  if (address_split(address, &parts) && address_is_loopback(parts.host)) return true;
  bool has_tls = rpc_credentials_call_with_tls(self);
  if (self->token && !has_tls) {
    return status_fail(error, STATUS_INVALID,
                       "%s is not a loopback address, and a token is never sent there without TLS: "
                       "give a CA (--tls-ca, $" CA_VARIABLE ")",
                       address);
  }
  if (self->token || self->certificate || self->insecure) return true;
  return status_fail(error, STATUS_INVALID,
                     "%s is not a loopback address, so calling it needs %sa token (--token-file, "
                     "$" TOKEN_VARIABLE ") or a certificate" OR_INSECURE,
                     address, has_tls ? "" : "a CA (--tls-ca, $" CA_VARIABLE "), with ");
}
