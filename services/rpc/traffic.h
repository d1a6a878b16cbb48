// This process's calls and tensor bytes, counted without a lock.
#ifndef SERVICES_RPC_TRAFFIC_H
#define SERVICES_RPC_TRAFFIC_H

#include <protobuf-c/protobuf-c.h>

#include "services/base/page.h"
#include "services/base/status.h"

typedef enum traffic_way { TRAFFIC_SOCKET, TRAFFIC_SHARED_MEMORY, TRAFFIC_WAYS } traffic_way;
void traffic_count_bytes(traffic_way way, size_t sent, size_t received);

typedef struct traffic_method {
  const ProtobufCServiceDescriptor *service;
  const ProtobufCMethodDescriptor *method;
} traffic_method;

// `began` is by clock_seconds.
typedef enum traffic_side { TRAFFIC_SERVER, TRAFFIC_CLIENT, TRAFFIC_SIDES } traffic_side;
void traffic_count_call(traffic_side side, traffic_method called, double began, status_code code);

void traffic_write(page *target);

#endif
