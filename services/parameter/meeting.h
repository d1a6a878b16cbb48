// The Jobs service: ranks meet, hear of each other's ends, and sum numbers in a fixed order.
#ifndef SERVICES_PARAMETER_MEETING_H
#define SERVICES_PARAMETER_MEETING_H

#include "services/rpc/server.h"

typedef struct meetings meetings;

meetings *meetings_create(void);
void meetings_destroy(meetings *self);  // accepts NULL

// Asks the jobs that attend to pause, and gives them so much time for it. No other may begin.
void meetings_dismiss(meetings *self, double grace_seconds);

// `self` must outlive the server.
rpc_service meetings_service(meetings *self);

#endif
