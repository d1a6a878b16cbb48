// The Python package weighpoint_prepare, as a child that ends with this process. It is run by
// $WEIGHPOINT_PYTHON, or by the python3 beside this program, or by the one on the PATH.
#ifndef SERVICES_WORKER_DATA_HELPER_H
#define SERVICES_WORKER_DATA_HELPER_H

#include <jansson.h>

#include "services/base/status.h"

typedef struct helper helper;

// That Python, for free().
char *helper_find_python(void);

helper *helper_start(status *error);
// Another module that answers likewise, and needs PyTorch.
helper *helper_start_task(const char *module, status *error);
void helper_stop(helper *self);  // accepts NULL

// Takes over `request`, which is NULL if json_pack was given text that is not UTF-8.
bool helper_send(helper *self, json_t *request, status *error);

// What some calls send before their answer.
bool helper_read(helper *self, void *bytes, size_t size, status *error);

// The answer, which the caller owns; NULL with the helper's message if it is a refusal.
json_t *helper_receive(helper *self, status *error);

static inline json_t *helper_call(helper *self, json_t *request, status *error) {
  return helper_send(self, request, error) ? helper_receive(self, error) : NULL;
}

#endif
