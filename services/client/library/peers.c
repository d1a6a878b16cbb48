// Loading a component from other services.
#include "services/client/library/description.h"
#include "services/client/library/handle.h"

static bool fill_peers(PbLoadFromPeersRequest *request, const char *const *peers, size_t count,
                       status *error) {
  for (size_t i = 0; i < count; i++) {
    if (!peers || !peers[i]) return status_fail(error, STATUS_INVALID, "peer %zu is NULL", i);
  }
  request->peers = (char **)peers;
  request->n_peers = count;
  return true;
}

wp_component *wp_load_from_peers(wp_service *service, const char *name, const char *const *peers,
                                 size_t peer_count, const wp_load_options *options, wp_call *call) {
  static const wp_load_options defaults;
  if (!options) options = &defaults;
  PbLoadFromPeersRequest request = PB_LOAD_FROM_PEERS_REQUEST__INIT;
  request.allow_older = options->allow_older;
  request.stall_seconds = options->stall_seconds;
  PbComponent *message = NULL;
  visit now;
  bool ok = visit_begin(&now, service, call) &&
            description_name(name, &request.component, &now.error) &&
            fill_peers(&request, peers, peer_count, &now.error) &&
            visit_exchange(&now, (client_request){&request}, (void *)&message);
  wp_component *made =
      ok ? handle_create(&now, message, message->definition, &options->writer) : NULL;
  rpc_free(message);
  visit_end(&now, made != NULL);
  return made;
}
