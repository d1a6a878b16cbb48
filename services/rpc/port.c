#include "services/rpc/port.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

#include "services/base/address.h"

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

bool port_check_free(const char *address, status *error) {
  address_parts parts;
  if (!address_split(address, &parts)) {
    return status_fail(error, STATUS_INVALID, "cannot listen on '%s': it is not HOST:PORT",
                       address);
  }
  char *host = parts.host + (parts.host[0] == '[');
  host[strcspn(host, "]")] = '\0';
  struct addrinfo *found;
  int failure = getaddrinfo(host, strrchr(address, ':') + 1,
                            &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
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
