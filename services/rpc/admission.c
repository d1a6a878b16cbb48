#include "services/rpc/admission.h"

#include <grpc/credentials.h>
#include <grpc/grpc_security.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <string.h>
#include <strings.h>

// A certificate is verified if there is one, but not required: a caller with none can still check
// health or show a read-only token, and is otherwise told what it lacks.
int admission_listen(grpc_server *server, const char *address, const rpc_credentials *own) {
  bool is_mutual = rpc_credentials_ask_for_certificates(own);
  grpc_ssl_pem_key_cert_pair identity = {own->key, own->certificate};
  grpc_ssl_client_certificate_request_type request =
      is_mutual ? GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY
                : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE;
  grpc_server_credentials *transport =
      own->certificate ? grpc_ssl_server_credentials_create_ex(is_mutual ? own->authority : NULL,
                                                               &identity, 1, request, NULL)
                       : grpc_insecure_server_credentials_create();
  int port = grpc_server_add_http2_port(server, address, transport);
  grpc_server_credentials_release(transport);
  return port;
}

static bool has_certificate(const rpc_call *call) {
  grpc_auth_context *context = grpc_call_auth_context(call->core);
  if (!context) return false;
  grpc_auth_property_iterator found =
      grpc_auth_context_find_properties_by_name(context, GRPC_X509_PEM_CERT_PROPERTY_NAME);
  bool has_one = grpc_auth_property_iterator_next(&found) != NULL;
  grpc_auth_context_release(context);
  return has_one;
}

// Empty if there is none.
static struct iovec find_token(const grpc_metadata_array *headers) {
  const size_t skipped = strlen(CORE_TOKEN_SCHEME);
  for (size_t i = 0; i < headers->count; i++) {
    grpc_metadata *header = &headers->metadata[i];
    char *value = (char *)GRPC_SLICE_START_PTR(header->value);
    size_t length = GRPC_SLICE_LENGTH(header->value);
    if (!grpc_slice_str_cmp(header->key, CORE_TOKEN_HEADER) && length > skipped &&
        !strncasecmp(value, CORE_TOKEN_SCHEME, skipped)) {
      return (struct iovec){value + skipped, length - skipped};
    }
  }
  return (struct iovec){0};
}

// By their digests, so that the time tells nothing of where they differ, or that their lengths do.
static bool is_token(struct iovec shown, const char *token) {
  if (!token || !shown.iov_len) return false;
  unsigned char digests[2][SHA256_DIGEST_LENGTH];
  return SHA256(shown.iov_base, shown.iov_len, digests[0]) &&
         SHA256((const unsigned char *)token, strlen(token), digests[1]) &&
         CRYPTO_memcmp(digests[0], digests[1], SHA256_DIGEST_LENGTH) == 0;
}

rpc_access admission_judge(const rpc_call *call, const rpc_credentials *own, status *refusal) {
  bool is_mutual = rpc_credentials_ask_for_certificates(own);
  if (!is_mutual && !own->token) return RPC_WRITERS;
  struct iovec shown = find_token(&call->metadata);
  if (is_token(shown, own->read_token)) return RPC_READERS;
  if (is_mutual ? has_certificate(call) : is_token(shown, own->token)) return RPC_WRITERS;
  const char *lack = "it needs a token (--token-file, $WEIGHPOINT_TOKEN_FILE)";
  if (shown.iov_len) lack = "the token is wrong";
  if (is_mutual && !(shown.iov_len && own->read_token)) {
    lack = "it needs a client certificate (--tls-cert, $WEIGHPOINT_TLS_CERT)";
  }
  status_set(refusal, STATUS_UNAUTHENTICATED, "%s", lack);
  return RPC_ANYONE;
}
