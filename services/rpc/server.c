#include "services/rpc/server.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "services/base/address.h"
#include "services/base/clock.h"
#include "services/base/memory.h"
#include "services/base/thread.h"
#include "services/rpc/admission.h"
#include "services/rpc/message.h"
#include "services/rpc/port.h"
#include "services/rpc/traffic.h"

enum { MAX_IDLE_THREADS = 8, MAX_STRANGERS = 64, STRANGER_REQUEST_SECONDS = 2 };

typedef struct route {
  char *path;
  traffic_method called;
  rpc_handler *handler;
  void *context;
  rpc_access access;
} route;

// Idle threads wait on `queue`. The one that gets a call asks for the next, makes sure that another
// thread is waiting, and then runs the handler itself, which saves a hand-over on every call.
struct rpc_server {
  grpc_server *core;
  grpc_completion_queue *queue;
  grpc_resource_quota *quota;
  char *address;
  route *routes;
  size_t route_count;
  rpc_credentials credentials;
  atomic_int strangers;

  pthread_mutex_t lock;
  pthread_cond_t changed;
  int threads, busy_threads;
  bool stopping, stopped;
};

typedef struct arrival {
  rpc_call *call;
  grpc_call_details details;
} arrival;

static void request_call(rpc_server *self) {
  arrival *next = memory_new(arrival, 1);
  next->call = core_call_create();
  next->call->is_server = true;
  grpc_call_details_init(&next->details);
  grpc_call_error failure =
      grpc_server_request_call(self->core, &next->call->core, &next->details, &next->call->metadata,
                               next->call->queue, self->queue, next);
  if (failure != GRPC_CALL_OK) abort();
}

static void discard(arrival *done) {
  grpc_call_details_destroy(&done->details);
  core_call_destroy(done->call);
  free(done);
}

static const route *find_route(const rpc_server *self, grpc_slice path) {
  for (size_t i = 0; i < self->route_count; i++) {
    if (!grpc_slice_str_cmp(path, self->routes[i].path)) return &self->routes[i];
  }
  return NULL;
}

static bool run_handler(const route *match, rpc_call *call, status *error) {
  void *request;
  bool ok = rpc_receive(call, match->called.method->input, (void *)&request, error);
  call->limits = (rpc_limits){0};
  ok = ok && match->handler(match->context, call, request, error);
  rpc_free(request);
  return ok;
}

static bool is_past(void *deadline) { return clock_seconds() > *(double *)deadline; }

// Callers who have proved nothing get few threads, and little time to fill gRPC's buffers.
static bool run_for_stranger(rpc_server *self, const route *match, rpc_call *call, status *error) {
  double deadline = clock_seconds() + STRANGER_REQUEST_SECONDS;
  bool ok = ++self->strangers <= MAX_STRANGERS;
  if (ok) {
    call->limits = (rpc_limits){.interrupted = is_past, .context = &deadline};
    ok = run_handler(match, call, error);
  } else {
    status_set(error, STATUS_EXHAUSTED, "at most %d calls at once may be without credentials",
               MAX_STRANGERS);
  }
  self->strangers--;
  return ok;
}

static bool dispatch(rpc_server *self, const arrival *next, const route *match, status *error) {
  rpc_call *call = next->call;
  grpc_slice path = next->details.method;
  rpc_access caller = admission_judge(call, &self->credentials, error);
  call->may_write = caller == RPC_WRITERS;
  if (caller == RPC_ANYONE) {
    return match && match->access == RPC_ANYONE && run_for_stranger(self, match, call, error);
  }
  if (!match) {
    return status_fail(error, STATUS_UNSUPPORTED, "%s does not serve %.*s", self->address,
                       (int)GRPC_SLICE_LENGTH(path), (const char *)GRPC_SLICE_START_PTR(path));
  }
  return (match->access != RPC_WRITERS || rpc_check_writer(call, match->path, error)) &&
         run_handler(match, call, error);
}

static void answer(rpc_server *self, const arrival *next, bool has_room) {
  rpc_call *call = next->call;
  grpc_op closing = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                     .data.recv_close_on_server = {&call->cancelled}};
  if (grpc_call_start_batch(call->core, &closing, 1, &call->closed, NULL) != GRPC_CALL_OK) abort();
  double began = clock_seconds();
  const route *match = find_route(self, next->details.method);
  status outcome;
  if (!has_room) {
    status_set(&outcome, STATUS_EXHAUSTED, "%s has no room for more calls at once (at most %d)",
               self->address, RPC_MAX_CALLS);
  } else if (dispatch(self, next, match, &outcome)) {
    outcome.code = STATUS_OK;
  }
  traffic_count_call(TRAFFIC_SERVER, match ? match->called : (traffic_method){0}, began,
                     outcome.code);
  core_send_status(call, &outcome);
  if (!call->closed) {
    grpc_completion_queue_pluck(call->queue, &call->closed, gpr_inf_future(GPR_CLOCK_MONOTONIC),
                                NULL);
  }
}

static void *serve(void *context);

static bool add_thread(rpc_server *self) {
  status ignored;
  if (self->threads > RPC_MAX_CALLS || !thread_start(NULL, serve, self, &ignored)) return false;
  self->threads++;
  return true;
}

// Returns whether this thread is still needed.
static bool take_call(rpc_server *self, arrival *next) {
  pthread_mutex_lock(&self->lock);
  if (!self->stopping) request_call(self);
  bool has_room = ++self->busy_threads < self->threads || add_thread(self);
  pthread_mutex_unlock(&self->lock);

  answer(self, next, has_room);
  discard(next);

  pthread_mutex_lock(&self->lock);
  bool needed = self->threads - --self->busy_threads <= MAX_IDLE_THREADS;
  if (!needed) self->threads--;
  pthread_cond_broadcast(&self->changed);
  pthread_mutex_unlock(&self->lock);
  return needed;
}

static void *serve(void *context) {
  rpc_server *self = context;
  for (;;) {
    grpc_event event =
        grpc_completion_queue_next(self->queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    bool queue_ended = event.type == GRPC_QUEUE_SHUTDOWN;
    if (queue_ended || event.tag == self) {
      pthread_mutex_lock(&self->lock);
      self->stopped = true;
      self->threads -= queue_ended;
      pthread_cond_broadcast(&self->changed);
      pthread_mutex_unlock(&self->lock);
      if (queue_ended) return NULL;
    } else if (!event.success) {
      discard(event.tag);
    } else if (!take_call(self, event.tag)) {
      return NULL;
    }
  }
}

static void add_routes(rpc_server *self, const rpc_service *service) {
  for (const rpc_method *method = service->methods; method->name; method++) {
    memory_append(self->routes, self->route_count) = (route){
        .path = memory_format("/%s/%s", service->descriptor->name, method->name),
        .called = {service->descriptor, protobuf_c_service_descriptor_get_method_by_name(
                                            service->descriptor, method->name)},
        .handler = method->handler,
        .context = service->context,
        .access = method->access,
    };
  }
}

static void destroy(rpc_server *self) {
  grpc_server_destroy(self->core);
  grpc_completion_queue_destroy(self->queue);
  grpc_resource_quota_unref(self->quota);
  for (size_t i = 0; i < self->route_count; i++) free(self->routes[i].path);
  free(self->routes);
  rpc_credentials_clear(&self->credentials);
  free(self->address);
  free(self);
}

void rpc_server_limit_buffers(rpc_server *self, size_t bytes) {
  grpc_resource_quota_resize(self->quota, MAXIMUM(bytes, (size_t)RPC_LEAST_BUFFER_BYTES));
}

static void create_core(rpc_server *self) {
  core_start();
  self->quota = grpc_resource_quota_create(NULL);
  rpc_server_limit_buffers(self, RPC_DEFAULT_BUFFER_BYTES);
  grpc_channel_args all = core_settings_with(
      (grpc_arg){GRPC_ARG_POINTER, GRPC_ARG_RESOURCE_QUOTA,
                 .value.pointer = {self->quota, grpc_resource_quota_arg_vtable()}});
  self->core = grpc_server_create(&all, NULL);
  free(all.args);
}

rpc_server *rpc_server_start(const char *address, const rpc_credentials *credentials,
                             const rpc_service *services, size_t count, status *error) {
  static const rpc_credentials none;
  address_parts parts;
  if (!port_check_free(address, error) || !address_split(address, &parts) ||
      !rpc_credentials_check_server(credentials ? credentials : &none, parts.host, error)) {
    return NULL;
  }
  rpc_server *self = memory_new(rpc_server, 1);
  self->credentials = rpc_credentials_copy(credentials);
  create_core(self);
  self->queue = grpc_completion_queue_create_for_next(NULL);
  grpc_server_register_completion_queue(self->core, self->queue, NULL);
  int port = admission_listen(self->core, address, &self->credentials);
  if (port == 0) {
    status_set(error, STATUS_EXISTS, "cannot listen on %s", address);
    destroy(self);
    return NULL;
  }
  self->address = memory_format("%s:%d", parts.host, port);
  for (size_t i = 0; i < count; i++) add_routes(self, &services[i]);
  grpc_server_start(self->core);
  request_call(self);
  pthread_mutex_lock(&self->lock);
  if (!add_thread(self)) abort();
  pthread_mutex_unlock(&self->lock);
  return self;
}

const char *rpc_server_address(const rpc_server *self) { return self->address; }

void rpc_server_stop(rpc_server *self, double grace_seconds) {
  if (!self) return;
  double until = clock_seconds() + grace_seconds;
  pthread_mutex_lock(&self->lock);
  self->stopping = true;
  grpc_server_shutdown_and_notify(self->core, self->queue, self);
  while (self->busy_threads && clock_seconds() < until)
    clock_wait(&self->changed, &self->lock, 0.05);
  grpc_server_cancel_all_calls(self->core);
  while (!self->stopped) pthread_cond_wait(&self->changed, &self->lock);
  grpc_completion_queue_shutdown(self->queue);
  while (self->threads) pthread_cond_wait(&self->changed, &self->lock);
  pthread_mutex_unlock(&self->lock);
  destroy(self);
}
