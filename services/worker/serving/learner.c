#include "services/worker/serving/learner.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/clock.h"
#include "services/base/log.h"
#include "services/base/memory.h"

// Far enough below the root of FLT_MAX for the sums of squares that optimizers take.
static const float MAX_GRADIENT = 1e14F;

static size_t weight_bytes(const learner *self) {
  return (size_t)self->tensors.elements * dtype_size(self->precision);
}

// A request for weights in the module's precision, whose messages point at each other.
typedef struct pull {
  PbView view;
  PbWeightsRequest wanted;
  PbPullRequest message;
} pull;

static void describe_pull(const learner *self, pull *result) {
  *result = (pull){PB_VIEW__INIT, PB_WEIGHTS_REQUEST__INIT, PB_PULL_REQUEST__INIT};
  result->view.dtype = (PbDtype)self->precision;
  result->wanted.view = &result->view;
  result->message.component = self->name;
  result->message.weights = &result->wanted;
  result->message.generation = self->generation;
}

bool learner_pull(const learner *self, uint64_t stash, void *values, status *error) {
  pull asked;
  describe_pull(self, &asked);
  if (stash) asked.message.source_case = PB_PULL_REQUEST__SOURCE_STASH;
  asked.message.stash = stash;
  struct iovec place = {values, weight_bytes(self)};
  return client_call(self->service, &(client_request){&asked.message, .receive = {&place, 1}}, NULL,
                     error);
}

static held_version *find_held(const learner *self, uint64_t version) {
  for (size_t i = 0; i < self->held_count; i++) {
    if (self->held[i].version == version) return &self->held[i];
  }
  return NULL;
}

uint64_t learner_hold(learner *self) {
  uint64_t version = self->version;
  if (!find_held(self, version))
    memory_append(self->held, self->held_count) = (held_version){version};
  find_held(self, version)->holders++;
  return version;
}

void learner_let_go(learner *self, uint64_t version) {
  held_version *held = find_held(self, version);
  if (--held->holders) return;
  PbReleaseRequest message = PB_RELEASE_REQUEST__INIT;
  message.component = self->name;
  message.stashes = &held->stash;
  message.n_stashes = 1;
  status left_to_lease;
  if (held->stash) client_call(self->service, &(client_request){&message}, NULL, &left_to_lease);
  *held = self->held[--self->held_count];
}

// The service stashes all tensors, of which the smallest is sent. The lease outlasts those of the
// holders, which began earlier.
static bool stash_present(learner *self, status *error) {
  held_version *held = find_held(self, self->version);
  if (!held || !self->job->stash) return true;
  layout_tensor *least = self->tensors.tensors;
  for (layout_tensor *each = least; each < self->tensors.tensors + self->tensors.count; each++) {
    if (each->elements < least->elements) least = each;
  }
  pull asked;
  describe_pull(self, &asked);
  asked.wanted.tensors = &least->name;
  asked.wanted.n_tensors = 1;
  asked.wanted.stash = true;
  asked.wanted.lease_seconds = self->options->settings->lease;
  size_t size = dtype_size(self->precision);
  struct iovec place = {(char *)self->weights + (size_t)least->offset * size,
                        (size_t)least->elements * size};
  PbPullResponse *response;
  if (!client_call(self->service, &(client_request){&asked.message, .receive = {&place, 1}},
                   (void *)&response, error)) {
    return error->code == STATUS_EXHAUSTED;  // only its holders lose by that
  }
  held->stash = response->stash;
  rpc_free(response);
  return true;
}

static bool fetch_older(learner *self, uint64_t version, status *error) {
  if (self->older && self->older_version == version) return true;
  uint64_t stash = find_held(self, version)->stash;
  if (!stash) {
    return status_fail(error, STATUS_NOT_FOUND,
                       "the parameter service had no room to keep version %" PRIu64, version);
  }
  if (!self->older) self->older = client_allocate(self->service, weight_bytes(self), error);
  bool ok = self->older && learner_pull(self, stash, self->older, error);
  self->older_version = ok ? version : UINT64_MAX;
  return ok;
}

static const layout *part_tensors(const learner *self, size_t part) {
  return &self->options->worker->work->partition.components[self->parts[part]].tensors;
}

bool learner_lend(learner *self, uint64_t version, module_pass *pass, status *error) {
  if (version != self->version && !fetch_older(self, version, error)) return false;
  const char *next = version == self->version ? self->weights : self->older;
  for (size_t i = 0; i < self->part_count; i++) {
    pass->weights[i] = next;
    pass->weights_id[i] = (int64_t)version;
    next += (size_t)part_tensors(self, i)->elements * dtype_size(self->precision);
  }
  return true;
}

void learner_lend_gradient(learner *self, bool reports_gradients, module_pass *pass) {
  memset(self->gradient, 0, (size_t)self->tensors.elements * sizeof(float));
  memset(self->has_gradient, !reports_gradients, self->tensors.count);
  float *values = self->gradient;
  bool *flags = self->has_gradient;
  for (size_t i = 0; i < self->part_count; i++) {
    pass->gradients[i] = values;
    pass->has_gradient[i] = flags;
    values += part_tensors(self, i)->elements;
    flags += part_tensors(self, i)->count;
  }
}

// Blocks of a fixed length are what the compiler vectorizes.
static bool is_bounded(const float *values, int64_t count) {
  enum { BLOCK = 256 };
  int exceeds = 0;
  for (; count >= BLOCK; count -= BLOCK, values += BLOCK) {
    for (int i = 0; i < BLOCK; i++) exceeds |= !(fabsf(values[i]) <= MAX_GRADIENT);
  }
  for (int i = 0; i < count; i++) exceeds |= !(fabsf(values[i]) <= MAX_GRADIENT);
  return !exceeds;
}

bool learner_check_gradient(const learner *self, status *error) {
  for (size_t i = 0; i < self->tensors.count; i++) {
    const layout_tensor *tensor = &self->tensors.tensors[i];
    if (!self->has_gradient[i] || is_bounded(self->gradient + tensor->offset, tensor->elements))
      continue;
    return status_fail(error, STATUS_INVALID,
                       "the gradient of the weight '%s' has a NaN or a number beyond %g",
                       tensor->name, (double)MAX_GRADIENT);
  }
  return true;
}

// The tensors that have a gradient. Neighbours share a piece, so a whole gradient is not copied.
typedef struct parcel {
  PbGradient names;
  struct iovec *pieces;
  size_t piece_count;
} parcel;

static parcel pack_gradient(const learner *self) {
  parcel made = {PB_GRADIENT__INIT};
  for (size_t i = 0; i < self->tensors.count; i++) {
    const layout_tensor *tensor = &self->tensors.tensors[i];
    if (!self->has_gradient[i]) continue;
    memory_append(made.names.tensors, made.names.n_tensors) = tensor->name;
    if (!made.piece_count || !self->has_gradient[i - 1]) {
      memory_append(made.pieces, made.piece_count) =
          (struct iovec){self->gradient + tensor->offset};
    }
    made.pieces[made.piece_count - 1].iov_len += (size_t)tensor->elements * sizeof(float);
  }
  made.names.empty = !made.piece_count;
  return made;
}

static PbWriter own_writer(const learner *self) {
  PbWriter writer = PB_WRITER__INIT;
  writer.generation = self->generation;
  return writer;
}

static bool push(const learner *self, parcel *gradient, status *error) {
  PbWriter writer = own_writer(self);
  PbPushRequest message = PB_PUSH_REQUEST__INIT;
  message.component = self->name;
  message.writer = &writer;
  message.gradient = &gradient->names;
  client_request request = {&message, {gradient->pieces, gradient->piece_count}};
  return client_call(self->service, &request, NULL, error);
}

// `gradient` may be NULL.
static bool step(learner *self, parcel *gradient, status *error) {
  pull asked;
  describe_pull(self, &asked);
  PbWriter writer = own_writer(self);
  PbStepRequest message = PB_STEP_REQUEST__INIT;
  message.component = self->name;
  message.writer = &writer;
  message.gradient = gradient ? &gradient->names : NULL;
  message.weights = &asked.wanted;
  struct iovec place = {self->weights, weight_bytes(self)};
  client_request request = {&message, .receive = {&place, 1}};
  if (gradient) request.send = (rpc_data){gradient->pieces, gradient->piece_count};
  PbStepResponse *response;
  if (!stash_present(self, error) ||
      !client_call(self->service, &request, (void *)&response, error)) {
    return false;
  }
  if (response->skipped)
    log_warning("step %" PRIu64 " is skipped: its gradient is not finite", response->version);
  self->version = response->version;
  self->skipped_steps = response->skipped_steps;
  self->gathered_calls = 0;
  rpc_free(response);
  return true;
}

bool learner_add(learner *self, int64_t calls, status *error) {
  parcel gradient = pack_gradient(self);
  self->gathered_calls += calls;
  bool ok = self->gathered_calls < self->job->step_every ? push(self, &gradient, error)
                                                         : step(self, &gradient, error);
  free((void *)gradient.names.tensors);
  free(gradient.pieces);
  return ok;
}

bool learner_is_commit_due(const learner *self) {
  uint64_t every = (uint64_t)self->job->commit_every;
  return every ? self->version - self->committed_version >= every
               : clock_seconds() - self->committed_at >= self->job->commit_seconds;
}

bool learner_commit(learner *self, module_bytes state, bool is_last, status *error) {
  if (self->options->settings->is_frozen) return true;
  if (is_last && self->gathered_calls && !step(self, NULL, error)) return false;
  PbCommitOptions options = PB_COMMIT_OPTIONS__INIT;
  options.metadata = (ProtobufCBinaryData){state.size, state.data};
  PbCommitRequest message = PB_COMMIT_REQUEST__INIT;
  message.component = self->name;
  message.options = &options;
  message.generation = self->generation;
  self->committed_version = self->version;
  self->committed_at = clock_seconds();
  return client_call(self->service, &(client_request){&message}, NULL, error);
}
