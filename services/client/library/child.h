// A private service: `weighpoint serve` as a child that ends when its standard input does.
#ifndef SERVICES_CLIENT_LIBRARY_CHILD_H
#define SERVICES_CLIENT_LIBRARY_CHILD_H

#include "services/client/library/visit.h"

typedef struct child child;

// Returns once it listens.
child *child_start(const char *folder, const wp_connect_options *options, visit *now);
const char *child_address(const child *self);

// Tells it to commit and end, and waits. Threads may call it at once, and again.
bool child_stop(child *self, visit *now);

void child_destroy(child *self);  // accepts NULL

#endif
