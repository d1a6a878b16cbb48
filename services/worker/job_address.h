// HOST:PORT, as jobs and options give it.
#ifndef SERVICES_WORKER_JOB_ADDRESS_H
#define SERVICES_WORKER_JOB_ADDRESS_H

#include <stdbool.h>

typedef struct job_address {
  char host[256];  // an IPv6 address keeps its brackets
  int port;        // may be 0
} job_address;

bool job_address_split(const char *text, job_address *parts);

#endif
