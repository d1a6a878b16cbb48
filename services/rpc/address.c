#include "services/rpc/address.h"

#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/memory.h"

// 0, or the errno of a failure to bind.
static int try_bind(const struct addrinfo *candidate) {
  int probe = socket(candidate->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return errno;
  int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  int cause = bind(probe, candidate->ai_addr, candidate->ai_addrlen) ? errno : 0;
  close(probe);
  return cause;
}

static bool is_port(const char *text) {
  size_t digits = strspn(text, "0123456789");
  return digits > 0 && digits <= 5 && !text[digits] && strtol(text, NULL, 10) <= 65535;
}

bool address_check_free(const char *address, status *error) {
  const char *colon = strrchr(address, ':');
  if (!colon || colon == address || !is_port(colon + 1)) {
    return status_fail(error, STATUS_INVALID, "cannot listen on '%s': it is not HOST:PORT",
                       address);
  }
  int bracket = address[0] == '[' && colon[-1] == ']';
  char *host = memory_format("%.*s", (int)(colon - address) - 2 * bracket, address + bracket);
  struct addrinfo *found;
  int failure =
      getaddrinfo(host, colon + 1, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
  free(host);
  if (failure) {
    return status_fail(error, STATUS_INVALID, "cannot listen on %s: %s", address,
                       gai_strerror(failure));
  }
  int cause = EADDRNOTAVAIL;
  for (const struct addrinfo *each = found; each && cause != EADDRINUSE; each = each->ai_next) {
    int outcome = try_bind(each);
    if (cause || outcome == EADDRINUSE) cause = outcome;
  }
  freeaddrinfo(found);
  errno = cause;
  return !cause || status_fail_errno(error, "cannot listen on %s", address);
}
