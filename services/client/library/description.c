#include "services/client/library/description.h"

#include <stdlib.h>

#include "services/base/memory.h"
#include "services/client/library/translate.h"

typedef struct description {
  wp_description public;
  PbComponent *message;
} description;

bool description_name(const char *name, char **field, status *error) {
  *field = (char *)(name ? name : "");
  return layout_check_name("component", *field, error);
}

PbComponent *description_fetch(visit *now, const char *name, bool commit_metadata) {
  PbDescribeRequest request = PB_DESCRIBE_REQUEST__INIT;
  request.commit_metadata = commit_metadata;
  PbComponent *message = NULL;
  if (description_name(name, &request.component, &now->error)) {
    visit_exchange(now, (client_request){&request}, (void *)&message);
  }
  return message;
}

wp_description *description_create(PbComponent *message) {
  wp_commit_info *commits = memory_new(wp_commit_info, message->n_commits);
  for (size_t i = 0; i < message->n_commits; i++) {
    commits[i] = translate_commit_info(message->commits[i]);
  }
  description *self = memory_new(description, 1);
  self->message = message;
  self->public = (wp_description){
      .name = message->name,
      .settings = translate_settings(message->definition),
      .tensors = message->definition->n_tensors ? translate_tensors(message->definition) : NULL,
      .tensor_count = message->tensor_count,
      .elements = message->elements,
      .version = message->version,
      .generation = message->generation,
      .skipped_steps = message->skipped_steps,
      .durable_version = message->durable_version,
      .state_bytes = message->state_bytes,
      .stash_count = message->stash_count,
      .stash_bytes = message->stash_bytes,
      .commits = commits,
      .commit_count = message->n_commits,
      .commit_error = message->commit_error,
  };
  return &self->public;
}

void wp_description_free(wp_description *first) {
  while (first) {
    description *self = (description *)first;
    first = first->next;
    free((void *)self->public.tensors);
    free((void *)self->public.commits);
    rpc_free(self->message);
    free(self);
  }
}

wp_description *wp_describe(wp_service *service, const char *name, wp_call *call) {
  visit now;
  PbComponent *message =
      visit_begin(&now, service, call) ? description_fetch(&now, name, true) : NULL;
  visit_end(&now, message != NULL);
  return message ? description_create(message) : NULL;
}

bool wp_list(wp_service *service, wp_description **first, wp_call *call) {
  visit now;
  PbListRequest request = PB_LIST_REQUEST__INIT;
  PbListResponse *response = NULL;
  bool ok = visit_begin(&now, service, call) &&
            visit_exchange(&now, (client_request){&request}, (void *)&response);
  *first = NULL;
  for (size_t i = 0; ok && i < response->n_components; i++) {
    *first = description_create(rpc_copy(response->components[i]));
    first = &(*first)->next;
  }
  rpc_free(response);
  return visit_end(&now, ok);
}

bool wp_delete(wp_service *service, const char *name, wp_call *call) {
  visit now;
  PbDeleteRequest request = PB_DELETE_REQUEST__INIT;
  return visit_end(&now, visit_begin(&now, service, call) &&
                             description_name(name, &request.component, &now.error) &&
                             visit_exchange(&now, (client_request){&request}, NULL));
}
