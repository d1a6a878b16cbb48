#include "services/base/address.h"

#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool address_split(const char *text, address_parts *parts) {
  const char *colon = strrchr(text, ':');
  if (!colon || !isdigit((unsigned char)colon[1]) || strpbrk(text, ", /")) return false;
  size_t length = (size_t)(colon - text);
  char *end;
  long port = strtol(colon + 1, &end, 10);
  if (*end || port > UINT16_MAX || length == 0 || length >= sizeof parts->host) return false;
  snprintf(parts->host, sizeof parts->host, "%.*s", (int)length, text);
  parts->port = (int)port;
  return true;
}
