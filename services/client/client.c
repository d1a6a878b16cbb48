#include "services/client/client.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "proto/modules.pb-c.h"
#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/rpc/copy.h"
#include "services/rpc/region.h"
#include "services/rpc/traffic.h"

// Less than this costs nothing in the stream.
enum { LEAST_SHARED_BYTES = 16 << 10 };

typedef enum block_use { BLOCK_CALLERS, BLOCK_SCRATCH_IDLE, BLOCK_SCRATCH_BUSY } block_use;

typedef struct block {
  region region;
  block_use use;
} block;

struct client {
  char *address;
  rpc_channel *channel;
  pool *threads;
  atomic_bool is_remote;

  pthread_mutex_t lock;
  bool has_shared;
  block **blocks;
  size_t block_count;
};

client *client_create(const client_options *options) {
  const char *setting = getenv("WEIGHPOINT_SHARED_MEMORY");
  client *self = memory_new(client, 1);
  self->address = memory_string(options->address);
  self->channel = rpc_channel_create(options->address, options->credentials);
  self->threads = options->threads;
  self->is_remote = options->no_shared_memory || (setting && !strcmp(setting, "0"));
  return self;
}

static void drop_block(client *self, block *doomed) {
  size_t index = 0;
  while (self->blocks[index] != doomed) index++;
  self->blocks[index] = self->blocks[--self->block_count];
  region_destroy(&doomed->region);
  free(doomed);
}

void client_destroy(client *self) {
  if (!self) return;
  while (self->block_count) drop_block(self, self->blocks[0]);
  rpc_channel_destroy(self->channel);
  free((void *)self->blocks);
  free(self->address);
  free(self);
}

const char *client_address(const client *self) { return self->address; }

bool client_would_share(const client *self, size_t size) {
  return !self->is_remote && size >= LEAST_SHARED_BYTES;
}

static rpc_call *start_call(const client *self, const client_request *request,
                            traffic_method *called) {
  const ProtobufCServiceDescriptor *services[] = {&pb_parameters__descriptor, &pb_jobs__descriptor,
                                                  &pb_modules__descriptor};
  const ProtobufCMessage *message = request->message;
  for (size_t i = 0; i < ARRAY_LENGTH(services); i++) {
    for (unsigned j = 0; j < services[i]->n_methods; j++) {
      const ProtobufCMethodDescriptor *method = &services[i]->methods[j];
      if (method->input != message->descriptor) continue;
      *called = (traffic_method){services[i], method};
      return rpc_start(self->channel, services[i], method->name, &request->limits);
    }
  }
  abort();
}

rpc_call *client_start(const client *self, const client_request *request) {
  return start_call(self, request, &(traffic_method){0});
}

static bool stream_call(const client *self, const client_request *request, void *response,
                        status *error) {
  double began = clock_seconds();
  traffic_method called;
  rpc_call *call = start_call(self, request, &called);
  void *answer = NULL;
  bool ok = rpc_send(call, request->message, request->send, true, error) &&
            rpc_receive(call, called.method->output, (void *)&answer, error) &&
            rpc_receive_data(call, request->receive, error) && rpc_receive_end(call, error);
  rpc_close(call);
  traffic_count_call(TRAFFIC_CLIENT, called, began, ok ? STATUS_OK : error->code);
  if (response) *(void **)response = ok ? answer : NULL;
  if (!response || !ok) rpc_free(answer);
  return ok;
}

// Makes sure that the service has the region, which it loses when it restarts, and gives its
// number. That is 0 if the service cannot have it.
static bool share(client *self, region *offered, const rpc_limits *limits, uint64_t *id,
                  status *error) {
  pthread_mutex_lock(&self->lock);
  *id = region_is_shared(offered) ? offered->id : 0;
  pthread_mutex_unlock(&self->lock);
  if (*id || self->is_remote) return true;

  PbShareRequest message = PB_SHARE_REQUEST__INIT;
  PbShareResponse *response;
  if (!stream_call(self, &(client_request){&message, .limits = *limits}, (void *)&response,
                   error)) {
    if (error->code == STATUS_DENIED) self->is_remote = true;  // readers use the stream
    return error->code == STATUS_DENIED;
  }
  pthread_mutex_lock(&self->lock);
  // A service that has shared memory before and does not now has just ended.
  self->has_shared |= region_is_shared(offered) || region_share(offered, response->socket);
  self->is_remote = !self->has_shared;
  *id = offered->id;
  pthread_mutex_unlock(&self->lock);
  rpc_free(response);
  return true;
}

static block *add_block(client *self, size_t size, block_use use, status *error) {
  block *made = memory_new(block, 1);
  made->use = use;
  if (!buffer_check_room(size, error) || !region_create(&made->region, size, error)) {
    free(made);
    return NULL;
  }
  pthread_mutex_lock(&self->lock);
  memory_append(self->blocks, self->block_count) = made;
  pthread_mutex_unlock(&self->lock);
  return made;
}

static block *find_callers_block(const client *self, struct iovec piece) {
  for (size_t i = 0; i < self->block_count; i++) {
    const buffer *memory = self->blocks[i]->region.memory;
    uintptr_t offset = (uintptr_t)piece.iov_base - (uintptr_t)memory->data;
    bool is_inside = offset < memory->size && piece.iov_len <= memory->size - offset;
    if (is_inside && offset % sizeof(float) == 0) return self->blocks[i];
  }
  return NULL;
}

void *client_allocate(client *self, size_t size, status *error) {
  const block *made = add_block(self, size, BLOCK_CALLERS, error);
  return made ? made->region.memory->data : NULL;
}

void client_free(client *self, void *memory) {
  if (!memory) return;
  pthread_mutex_lock(&self->lock);
  block *found = find_callers_block(self, (struct iovec){memory, 0});
  assert(found);
  drop_block(self, found);
  pthread_mutex_unlock(&self->lock);
}

// The smallest idle one that is large enough. If none is, one goes to make room for a larger one.
static block *take_scratch(client *self, size_t size) {
  block *best = NULL;
  block *too_small = NULL;
  for (size_t i = 0; i < self->block_count; i++) {
    block *each = self->blocks[i];
    if (each->use != BLOCK_SCRATCH_IDLE) continue;
    if (each->region.memory->size < size) {
      too_small = each;
    } else if (!best || each->region.memory->size < best->region.memory->size) {
      best = each;
    }
  }
  if (best) best->use = BLOCK_SCRATCH_BUSY;
  if (!best && too_small) drop_block(self, too_small);
  return best;
}

// How one direction of a call's data travels.
typedef struct route {
  const region *region;
  block *scratch;
  void *run;  // in shared memory; NULL for the stream
  PbSharedBytes place;
} route;

static bool choose_route(client *self, rpc_data data, const client_request *request, route *result,
                         status *error) {
  size_t size = rpc_data_size(data);
  if (!client_would_share(self, size)) return true;
  pthread_mutex_lock(&self->lock);
  block *chosen = data.count == 1 ? find_callers_block(self, data.pieces[0]) : NULL;
  bool is_direct = chosen != NULL;
  if (!chosen) chosen = take_scratch(self, size);
  pthread_mutex_unlock(&self->lock);
  status no_room;
  if (!chosen && !request->is_rare) chosen = add_block(self, size, BLOCK_SCRATCH_BUSY, &no_room);
  if (!chosen) return true;
  if (!is_direct) result->scratch = chosen;

  result->region = &chosen->region;
  pb_shared_bytes__init(&result->place);
  if (!share(self, &chosen->region, &request->limits, &result->place.region, error)) return false;
  char *start = chosen->region.memory->data;
  char *run = is_direct ? data.pieces[0].iov_base : start;
  result->place.offset = (uint64_t)(run - start);
  result->place.size = size;
  if (result->place.region) result->run = run;
  return true;
}

static void end_route(client *self, const route *used, bool is_reusable) {
  if (!used->scratch) return;
  pthread_mutex_lock(&self->lock);
  if (is_reusable && used->run) {
    used->scratch->use = BLOCK_SCRATCH_IDLE;
  } else {
    drop_block(self, used->scratch);
  }
  pthread_mutex_unlock(&self->lock);
}

static void set_place(const client_request *request, const char *field, route *used, bool is_set) {
  if (used->run) *rpc_field(request->message, field) = is_set ? &used->place : NULL;
}

static bool was_lost(client *self, const route *used) {
  pthread_mutex_lock(&self->lock);
  bool lost =
      used->run && (used->region->id != used->place.region || !region_is_shared(used->region));
  pthread_mutex_unlock(&self->lock);
  return lost;
}

bool client_call(client *self, const client_request *request, void *response, status *error) {
  if (response) *(void **)response = NULL;
  route in = {0};
  route out = {0};
  bool ok = choose_route(self, request->send, request, &in, error) &&
            choose_route(self, request->receive, request, &out, error);
  if (ok) {
    client_request rest = *request;
    if (in.run) rpc_gather(self->threads, in.run, request->send);
    if (in.run) rest.send = (rpc_data){0};
    if (out.run) rest.receive = (rpc_data){0};
    set_place(request, "shared_data", &in, true);
    set_place(request, "shared_reply", &out, true);
    ok = stream_call(self, &rest, response, error);
    set_place(request, "shared_data", &in, false);
    set_place(request, "shared_reply", &out, false);
  }
  if (!ok && error->code == STATUS_INVALID && (was_lost(self, &in) || was_lost(self, &out))) {
    status_set(error, STATUS_UNAVAILABLE, "%s restarted as the call began", self->address);
  }
  if (ok && out.run) rpc_scatter(self->threads, request->receive, out.run);
  if (ok)
    traffic_count_bytes(TRAFFIC_SHARED_MEMORY, in.run ? in.place.size : 0,
                        out.run ? out.place.size : 0);
  end_route(self, &in, ok);
  end_route(self, &out, ok);
  return ok;
}
