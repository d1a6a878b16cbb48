// One complete commit of a job, read from the services over which its parts are spread.
#ifndef SERVICES_CLIENT_READING_H
#define SERVICES_CLIENT_READING_H

#include "services/base/dtype.h"
#include "services/base/layout.h"
#include "services/client/client.h"

typedef struct reading_source {
  client *const *services;
  size_t count;
  const char *job;
  rpc_limits limits;
} reading_source;

// The newest complete commit. STATUS_NOT_FOUND if there is none.
bool reading_newest(const reading_source *source, uint64_t *step, status *error);

// Whether any of the services has a part of the job.
bool reading_exists(const reading_source *source, bool *exists, status *error);

typedef struct reading_part {
  PbPullModelResponse *description;
  rpc_call *call;  // NULL once it has been read
} reading_part;

typedef struct reading {
  uint64_t step;
  reading_part *parts;  // at least one
  size_t count;
} reading;

// Has the services hold the commit of *step, or with NULL the newest, until it is read or closed.
// Call reading_close after a failure too.
bool reading_open(reading *self, const reading_source *source, const uint64_t *step, dtype type,
                  status *error);

// For a reading that starts as {0}: holds a commit of any component as its next part, in fp32.
bool reading_add_component(reading *self, client *service, const char *name, uint64_t tag,
                           status *error);

// Adds a part's tensors to a layout.
bool reading_add_tensors(const reading *self, size_t part, layout *tensors, status *error);

// All of one part's tensors, once. Parts may be read in any order.
bool reading_receive(reading *self, size_t part, struct iovec place, status *error);

void reading_close(reading *self);

#endif
