// Commits, and the way back to them.
#include "services/client/library/description.h"
#include "services/client/library/handle.h"
#include "services/client/library/translate.h"

bool wp_commit(wp_component *component, const wp_commit_options *options, wp_commit_info *info,
               wp_call *call) {
  PbCommitOptions storage;
  PbCommitRequest request = PB_COMMIT_REQUEST__INIT;
  request.component = component->name;
  request.generation = handle_look(component).generation;
  request.options = translate_commit_options(options, &storage);
  PbCommitInfo *response = NULL;
  visit now;
  bool ok = visit_begin(&now, component->service, call) &&
            visit_exchange(&now, (client_request){&request}, (void *)&response);
  if (ok && info) {
    *info = translate_commit_info(response);
    info->metadata = (wp_bytes){0};
  }
  rpc_free(response);
  return visit_end(&now, ok);
}

wp_description *wp_rewind(wp_component *component, const uint64_t *tag, wp_call *call) {
  visit now;
  if (!handle_begin_turn(component, &now, call)) return NULL;
  PbRewindRequest request = PB_REWIND_REQUEST__INIT;
  request.component = component->name;
  request.commit_metadata = true;
  if (tag) {
    request.label_case = PB_REWIND_REQUEST__LABEL_TAG;
    request.tag = *tag;
  }
  PbComponent *message;
  bool ok = visit_exchange(&now, (client_request){&request}, (void *)&message) &&
            handle_join(component, message, message->definition, &now.error);
  if (handle_end_turn(component, &now, ok)) return description_create(message);
  rpc_free(message);
  return NULL;
}
