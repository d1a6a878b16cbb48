// The components whose weights an export merges.
#ifndef SERVICES_CLI_EXPORT_SET_H
#define SERVICES_CLI_EXPORT_SET_H

#include "services/base/safetensors.h"
#include "services/cli/connection.h"

// Starts as {.source = ..., .type = ...}.
typedef struct export_set {
  const connection *source;
  dtype type;
  PbComponent **components;
  size_t count;
  layout tensors;    // of all the components, in their order
  uint64_t version;  // of the weights, once they are written

  rpc_call *pull;  // of one component, whose weights are written as they come
  size_t left;     // its bytes that are still to come
  size_t next;     // the component after it
} export_set;

// STATUS_NOT_FOUND if there is no such component.
bool export_set_add(export_set *self, const char *name, status *error);

// Adds all components whose names begin with "GROUP/". STATUS_NOT_FOUND if there is none.
bool export_set_add_group(export_set *self, const char *group, status *error);

// For safetensors' writers, once. Refuses components that are at different versions, and so does
// the content's source if one of them steps before its turn.
bool export_set_content(export_set *self, safetensors_content *content, status *error);

void export_set_clear(export_set *self);

#endif
