// The service's metrics.
#ifndef SERVICES_PARAMETER_GAUGES_H
#define SERVICES_PARAMETER_GAUGES_H

#include "services/base/page.h"
#include "services/parameter/catalog.h"

typedef struct gauges {
  catalog *components;
  char *folder;  // the store's
} gauges;

// A page_source, whose context is the above.
void gauges_write(page *target, void *context);

#endif
