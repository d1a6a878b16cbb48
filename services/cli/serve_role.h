// What a service is to others: whom it loads from, whom it follows, and where its mirror is.
#ifndef SERVICES_CLI_SERVE_ROLE_H
#define SERVICES_CLI_SERVE_ROLE_H

#include <stdint.h>

#include "services/parameter/service.h"

typedef struct serve_role {
  const char *peers, *follow, *members, *mirror;  // the options; NULL if not given
  int64_t member;                                 // or -1
  char **addresses;                               // of `peers` or `members`
  size_t count;
} serve_role;

// Checks the options and enters them in `options`, which has its credentials and then points into
// `self`. Clear `self` after a failure too.
bool serve_role_apply(serve_role *self, service_options *options, status *error);
void serve_role_clear(serve_role *self);

#endif
