// HOST:PORT, as jobs and options give it.
#ifndef SERVICES_BASE_ADDRESS_H
#define SERVICES_BASE_ADDRESS_H

#include <stdbool.h>

typedef struct address_parts {
  char host[256];  // an IPv6 address keeps its brackets
  int port;        // may be 0
} address_parts;

bool address_split(const char *text, address_parts *parts);

// True for "localhost" and for loopback addresses in numbers. Other names are not looked up.
bool address_is_loopback(const char *host);

#endif
