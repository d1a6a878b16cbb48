#include "services/cli/exposure.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "services/base/memory.h"

bool exposure_is_loopback(const char *host) {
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

bool exposure_check(const char *option, const char *host, bool insecure, status *error) {
  if (insecure || exposure_is_loopback(host)) return true;
  return status_fail(error, STATUS_INVALID,
                     "%s: '%s' is not a loopback address, and connections are neither encrypted "
                     "nor authenticated; on a network that you trust, add --insecure",
                     option, host);
}
