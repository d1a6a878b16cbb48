#include "services/rpc/handshake.h"

#include <grpc/credentials.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"

enum { PROBE_MS = 2000 };

// Channels with equal settings would share a connection, and its wait after a failure, so each gets
// a number. GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL has that effect too, but its table has no lock, and
// crashes when a connection ends on one thread as the next is made on another.
// A certificate is checked against the channel's authority, which without a `name` is the host.
static grpc_channel *open_with(const char *address, char *name,
                               grpc_channel_credentials *transport) {
  static atomic_int opened;
  grpc_channel_args all = core_settings_with(
      (grpc_arg){GRPC_ARG_INTEGER, "weighpoint.channel", .value.integer = opened++});
  grpc_arg authority = {GRPC_ARG_STRING, GRPC_ARG_DEFAULT_AUTHORITY, .value.string = name};
  if (name) memory_append(all.args, all.num_args) = authority;
  grpc_channel *core = grpc_channel_create(address, transport, &all);
  free(all.args);
  grpc_channel_credentials_release(transport);
  return core;
}

grpc_channel *handshake_open(const char *address, const rpc_credentials *own) {
  core_start();
  if (!rpc_credentials_call_with_tls(own)) {
    return open_with(address, NULL, grpc_insecure_credentials_create());
  }
  grpc_ssl_pem_key_cert_pair identity = {own->key, own->certificate};
  return open_with(
      address, own->server_name,
      grpc_ssl_credentials_create_ex(own->authority, own->key ? &identity : NULL, NULL, NULL));
}

// Only ever for a probe, which makes no call.
static grpc_channel *open_trusting(const char *address) {
  grpc_tls_credentials_options *options = grpc_tls_credentials_options_create();
  grpc_tls_certificate_verifier *verifier = grpc_tls_certificate_verifier_no_op_create();
  grpc_tls_credentials_options_set_verify_server_cert(options, false);
  grpc_tls_credentials_options_set_certificate_verifier(options, verifier);
  grpc_tls_certificate_verifier_release(verifier);
  return open_with(address, NULL, grpc_tls_credentials_create(options));
}

// Whether the channel connects. It is destroyed.
static bool probe(grpc_channel *core) {
  grpc_completion_queue *queue = grpc_completion_queue_create_for_pluck(NULL);
  gpr_timespec deadline =
      gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_millis(PROBE_MS, GPR_TIMESPAN));
  grpc_connectivity_state state = grpc_channel_check_connectivity_state(core, true);
  for (bool in_time = true; in_time && state < GRPC_CHANNEL_READY;) {
    grpc_channel_watch_connectivity_state(core, state, deadline, queue, core);
    in_time =
        grpc_completion_queue_pluck(queue, core, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL).success;
    state = grpc_channel_check_connectivity_state(core, false);
  }
  grpc_channel_destroy(core);
  grpc_completion_queue_shutdown(queue);
  grpc_completion_queue_destroy(queue);
  return state == GRPC_CHANNEL_READY;
}

// A server that cannot make sense of a handshake just hangs up, so the other kind is tried. The
// first kind is then tried again, since the server may only have come back meanwhile.
static const char *find_mismatch(const char *address, const rpc_credentials *own) {
  const char *cause = NULL;
  if (!rpc_credentials_call_with_tls(own)) {
    if (probe(open_trusting(address)))
      cause = "it speaks TLS: give a CA (--tls-ca, $WEIGHPOINT_TLS_CA)";
  } else if (own->certificate && probe(open_trusting(address))) {
    cause = "it does not accept this client certificate";
  } else if (probe(handshake_open(address, &(rpc_credentials){0}))) {
    cause = "it does not speak TLS, but a CA or a certificate is given here";
  }
  return cause && !probe(handshake_open(address, own)) ? cause : NULL;
}

void handshake_explain(const char *address, const rpc_credentials *own, status *failure) {
  const char *account = failure->message;
  if (!strstr(account, "failed to connect to all addresses")) return;
  // gRPC puts the system's reason last.
  if (strstr(account, "to remote host")) {
    status_set(failure, failure->code, "no connection%s", strrchr(account, ':'));
    return;
  }
  const char *distrust = strstr(account, "certificate verify failed");
  const char *cause;
  if (distrust) {
    status_set(failure, STATUS_UNAUTHENTICATED, "its certificate is not trusted by the CA here: %s",
               distrust);
  } else if (strstr(account, "is not in peer certificate")) {
    status_set(failure, STATUS_UNAUTHENTICATED, "its certificate is for another host name");
  } else if ((cause = find_mismatch(address, own))) {
    status_set(failure, STATUS_UNAUTHENTICATED, "%s", cause);
  }
}
