// The Jobs service: ranks meet, and sum numbers in a fixed order.
#ifndef SERVICES_PARAMETER_MEETING_H
#define SERVICES_PARAMETER_MEETING_H

#include "services/rpc/server.h"

typedef struct meetings meetings;

meetings *meetings_create(void);
void meetings_destroy(meetings *self);  // accepts NULL

// `self` must outlive the server.
rpc_service meetings_service(meetings *self);

#endif
