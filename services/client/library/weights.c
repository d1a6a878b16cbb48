#include "services/client/library/weights.h"

#include <inttypes.h>

#include "services/client/library/connection.h"
#include "services/client/library/translate.h"

bool weights_prepare(weights_order *self, const wp_weights *wanted, const handle_view *view,
                     visit *now) {
  if (!wanted->into.flat && !wanted->into.count) {
    return status_fail(&now->error, STATUS_INVALID, "no tensor is asked for");
  }
  if (!payload_match(&self->room, &wanted->into, &view->tensors->layout, now)) return false;
  self->view = translate_view((wp_dtype)self->room.type, &wanted->prediction);
  pb_weights_request__init(&self->message);
  self->message.view = &self->view;
  self->message.tensors = self->room.names;
  self->message.n_tensors = self->room.name_count;
  self->message.stash = wanted->make_stash;
  self->message.lease_seconds = wanted->lease_seconds;
  return true;
}

static bool choose_source(const wp_pull_options *options, PbPullRequest *request, status *error) {
  static const PbPullRequest__SourceCase sources[] = {
      [WP_PRESENT] = PB_PULL_REQUEST__SOURCE__NOT_SET,
      [WP_VERSION] = PB_PULL_REQUEST__SOURCE_VERSION,
      [WP_AT_LEAST] = PB_PULL_REQUEST__SOURCE_AT_LEAST,
      [WP_STASH] = PB_PULL_REQUEST__SOURCE_STASH,
  };
  if ((unsigned)options->source > WP_STASH) {
    return status_fail(error, STATUS_INVALID, "unknown source %d", options->source);
  }
  request->source_case = sources[options->source];
  request->version = options->number;  // the three share their place
  request->ignore_pending = options->ignore_pending;
  return true;
}

// A store that is put back from a backup has the old generation, and cannot know what it has lost.
static bool check_not_older(const wp_component *component, const PbPullRequest *request,
                            uint64_t version, uint64_t known_version, status *error) {
  bool is_present = request->source_case == PB_PULL_REQUEST__SOURCE__NOT_SET ||
                    request->source_case == PB_PULL_REQUEST__SOURCE_AT_LEAST;
  return !is_present || version >= known_version ||
         status_fail(error, STATUS_CONFLICT,
                     "component '%s' has gone back to version %" PRIu64 ", as in an older store",
                     component->name, version);
}

bool wp_pull(wp_component *component, wp_weights *weights, const wp_pull_options *options,
             wp_call *call) {
  visit now;
  handle_view view = handle_look(component);
  weights_order order = {0};
  PbPullRequest request = PB_PULL_REQUEST__INIT;
  request.component = component->name;
  request.generation = view.generation;
  request.weights = &order.message;
  PbPullResponse *response = NULL;
  bool ok = visit_begin(&now, component->service, call) &&
            (!options || choose_source(options, &request, &now.error)) &&
            weights_prepare(&order, weights, &view, &now) &&
            visit_exchange(&now, (client_request){&request, .receive = payload_room(&order.room)},
                           (void *)&response) &&
            check_not_older(component, &request, response->version, view.version, &now.error);
  if (!ok && now.error.code == STATUS_CONFLICT) {
    status_add_context(&now.error, "the client is at version %" PRIu64, view.version);
  }
  if (ok) {
    payload_deliver(&order.room, component->service->threads);
    weights->version = response->version;
    weights->stash = response->stash;
    handle_see(component, view.generation, response->version, true);
  }
  rpc_free(response);
  payload_clear(&order.room);
  return visit_end(&now, ok);
}

bool wp_release(wp_component *component, const uint64_t *stashes, size_t stash_count,
                const uint64_t *tags, size_t tag_count, wp_call *call) {
  PbReleaseRequest request = PB_RELEASE_REQUEST__INIT;
  request.component = component->name;
  request.stashes = (uint64_t *)stashes;
  request.n_stashes = stash_count;
  request.commits = (uint64_t *)tags;
  request.n_commits = tag_count;
  visit now;
  return visit_end(&now, visit_begin(&now, component->service, call) &&
                             visit_exchange(&now, (client_request){&request}, NULL));
}
