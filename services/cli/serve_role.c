#include "services/cli/serve_role.h"

#include <stdlib.h>
#include <string.h>

#include "services/base/address.h"
#include "services/base/memory.h"

static bool is_callable(const char *address) {
  address_parts parts;
  return address_split(address, &parts) && parts.port != 0;
}

static bool read_addresses(serve_role *self, const char *option, const char *text, status *error) {
  for (const char *rest = text; rest;) {
    size_t length = strcspn(rest, ",");
    char *address = memory_format("%.*s", (int)length, rest);
    memory_append(self->addresses, self->count) = address;
    if (!is_callable(address)) {
      return status_fail(error, STATUS_INVALID, "%s must be HOST:PORT,..., not '%s'", option, text);
    }
    rest = rest[length] ? rest + length + 1 : NULL;
  }
  return true;
}

// All members get the same options but for their number, so the mirror is the first one's alone.
static bool apply_members(serve_role *self, service_options *options, status *error) {
  if (self->peers || self->follow) {
    return status_fail(error, STATUS_INVALID, "--members takes the place of --peers and --follow");
  }
  if (!read_addresses(self, "--members", self->members, error)) return false;
  if (self->member < 0 || (size_t)self->member >= self->count) {
    return status_fail(error, STATUS_INVALID, "--members needs a --member from 0 to %zu",
                       self->count - 1);
  }
  for (size_t i = 0; i < self->count; i++) {
    if (!rpc_credentials_check_channel(options->peer_credentials, self->addresses[i], error))
      return false;
  }
  if (self->member > 0) {
    options->follow = self->addresses[0];
    return true;
  }
  options->mirror = self->mirror;
  options->peers = self->addresses + 1;
  options->peer_count = self->count - 1;
  options->leads_peers = true;
  return true;
}

static bool apply_follow(const serve_role *self, service_options *options, status *error) {
  if (!is_callable(self->follow)) {
    return status_fail(error, STATUS_INVALID, "--follow must be HOST:PORT, not '%s'", self->follow);
  }
  if (self->peers || self->mirror) {
    return status_fail(error, STATUS_INVALID,
                       "a replica has only what it follows, so it takes no --peers or --mirror");
  }
  options->follow = self->follow;
  return rpc_credentials_check_channel(options->peer_credentials, self->follow, error);
}

bool serve_role_apply(serve_role *self, service_options *options, status *error) {
  if (self->members) return apply_members(self, options, error);
  if (self->member >= 0) return status_fail(error, STATUS_INVALID, "--member needs --members");
  if (self->follow) return apply_follow(self, options, error);
  if (!read_addresses(self, "--peers", self->peers, error)) return false;
  options->mirror = self->mirror;
  options->peers = self->addresses;
  options->peer_count = self->count;
  return true;
}

void serve_role_clear(serve_role *self) {
  for (size_t i = 0; i < self->count; i++) free(self->addresses[i]);
  free((void *)self->addresses);
}
