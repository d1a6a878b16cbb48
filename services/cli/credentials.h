// The options that give credentials, which are the same for every subcommand.
#ifndef SERVICES_CLI_CREDENTIALS_H
#define SERVICES_CLI_CREDENTIALS_H

#include "services/base/keys.h"
#include "services/rpc/credentials.h"

// For a table that is read into a struct with the field `rpc_credential_files files`.
// clang-format off
#define CREDENTIAL_OPTIONS(type)                                                                  \
  {"tls-cert", KEY_TEXT, offsetof(type, files.tls_cert),                                          \
   .help = "A PEM file with this process's certificate. By default $WEIGHPOINT_TLS_CERT."},       \
  {"tls-key", KEY_TEXT, offsetof(type, files.tls_key),                                            \
   .help = "A PEM file with that certificate's key. By default $WEIGHPOINT_TLS_KEY."},            \
  {"tls-ca", KEY_TEXT, offsetof(type, files.tls_ca),                                              \
   .help = "A PEM file with the authorities that sign servers' certificates, and where there is " \
           "no token, clients' too. By default $WEIGHPOINT_TLS_CA."},                             \
  {"tls-name", KEY_TEXT, offsetof(type, files.tls_name),                                          \
   .help = "The name that servers' certificates must have, in place of the host that is called. " \
           "By default $WEIGHPOINT_TLS_NAME."},                                                   \
  {"token-file", KEY_TEXT, offsetof(type, files.token_file),                                      \
   .help = "A file with the token that callers must show. By default $WEIGHPOINT_TOKEN_FILE."},   \
  {"insecure", KEY_FLAG, offsetof(type, files.insecure),                                          \
   .help = "Allows hosts that are not loopback without TLS and a token, as does "                 \
           "WEIGHPOINT_INSECURE=1. Whoever reaches them can read and change all weights."}
// clang-format on

#endif
