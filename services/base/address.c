#include "services/base/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "services/base/memory.h"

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

bool address_is_loopback(const char *host) {
  struct in_addr four;
  if (inet_pton(AF_INET, host, &four) == 1) return ntohl(four.s_addr) >> 24 == IN_LOOPBACKNET;
  size_t length = strlen(host);
  bool bracketed = length >= 2 && host[0] == '[' && host[length - 1] == ']';
  char *bare = bracketed ? memory_format("%.*s", (int)length - 2, host + 1) : memory_string(host);
  struct in6_addr six;
  bool is_six = inet_pton(AF_INET6, bare, &six) == 1;
  free(bare);
  return is_six ? IN6_IS_ADDR_LOOPBACK(&six) : !strcasecmp(host, "localhost");
}
