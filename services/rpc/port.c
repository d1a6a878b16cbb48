#include "services/rpc/port.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

#include "services/base/address.h"

// A socket, or -1 with errno set.
static int open_bound(const struct addrinfo *candidate) {
  int bound = socket(candidate->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (bound < 0) return -1;
  int on = 1;
  setsockopt(bound, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (candidate->ai_family == AF_INET6)
    setsockopt(bound, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
  if (!bind(bound, candidate->ai_addr, candidate->ai_addrlen)) return bound;
  int cause = errno;
  close(bound);
  errno = cause;
  return -1;
}

static bool has_ipv6(void) {
  int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe >= 0) close(probe);
  return probe >= 0;
}

// As in gRPC, [::] is every address of the machine, whichever families it has.
static bool resolve(const char *address, struct addrinfo **found, status *error) {
  address_parts parts;
  if (!address_split(address, &parts)) {
    return status_fail(error, STATUS_INVALID, "cannot listen on '%s': it is not HOST:PORT",
                       address);
  }
  char *host = parts.host + (parts.host[0] == '[');
  host[strcspn(host, "]")] = '\0';
  bool is_any_ipv4 = !strcmp(host, "::") && !has_ipv6();
  int failure = getaddrinfo(is_any_ipv4 ? "0.0.0.0" : host, strrchr(address, ':') + 1,
                            &(struct addrinfo){.ai_socktype = SOCK_STREAM}, found);
  return !failure || status_fail(error, STATUS_INVALID, "cannot listen on %s: %s", address,
                                 gai_strerror(failure));
}

bool port_check_free(const char *address, status *error) {
  struct addrinfo *found;
  if (!resolve(address, &found, error)) return false;
  int cause = EADDRNOTAVAIL;
  for (const struct addrinfo *each = found; each && cause != EADDRINUSE; each = each->ai_next) {
    int probe = open_bound(each);
    int outcome = probe < 0 ? errno : 0;
    if (probe >= 0) close(probe);
    if (cause || outcome == EADDRINUSE) cause = outcome;
  }
  freeaddrinfo(found);
  errno = cause;
  return !cause || status_fail_errno(error, "cannot listen on %s", address);
}

int port_listen(const char *address, int *port, status *error) {
  struct addrinfo *found;
  if (!port_check_free(address, error) || !resolve(address, &found, error)) return -1;
  int listener = -1;
  for (const struct addrinfo *each = found; each && listener < 0; each = each->ai_next) {
    listener = open_bound(each);
  }
  freeaddrinfo(found);
  struct sockaddr_in6 taken = {0};  // IPv4 has the port in the same place
  socklen_t size = sizeof taken;
  if (listener >= 0 && !listen(listener, SOMAXCONN) &&
      !getsockname(listener, (struct sockaddr *)&taken, &size)) {
    *port = ntohs(taken.sin6_port);
    return listener;
  }
  status_set_errno(error, "cannot listen on %s", address);
  if (listener >= 0) close(listener);
  return -1;
}
