// Weighpoint's C library: a client of the parameter service. Build with
// `pkg-config --cflags --libs weighpoint`.
//
// A function that can fail takes a wp_call last, and returns false or NULL with the cause in it.
// Options travel in structs whose zeros are the defaults, and a NULL struct is all defaults.
// Nothing that is passed in is kept after the call. Threads may share every handle. Handles and
// memory may be freed in any order, and every function that frees accepts NULL. A process that is
// forked after the first wp_connect can make no calls, and does not disturb its parent's.
#ifndef WEIGHPOINT_H
#define WEIGHPOINT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// ---- Calls

// A call that fails with one of the first four, or of the last two, has changed nothing.
typedef enum wp_code {
  WP_OK,
  WP_INVALID,      // a wrong name, shape, type or option
  WP_NOT_FOUND,    // no such component, version, stash or commit
  WP_EXISTS,       // the name or the folder is taken
  WP_CONFLICT,     // the call does not fit the component's present state
  WP_EXHAUSTED,    // memory, disk or a stated limit
  WP_UNSUPPORTED,  // this service or process cannot do it
  WP_UNAVAILABLE,  // the service cannot be reached, or the connection is closed
  WP_TIMEOUT,
  WP_INTERRUPTED,
  WP_DAMAGED,  // stored bytes fail their checks
  WP_INTERNAL,
  WP_UNAUTHENTICATED,  // one side does not accept the other's token or certificate
  WP_DENIED,           // the token is read-only
} wp_code;

// When a call gives up, and why it failed. One serves any number of calls, one at a time.
typedef struct wp_call {
  double timeout_seconds;  // 0: the connection's
  // Asked on the caller's thread, with no lock held, some twenty times a second. True ends the
  // call.
  bool (*interrupted)(void *context);
  void *context;
  wp_code code;
  char message[1024];  // names the thing and the cause
} wp_call;

// ---- Connections

typedef struct wp_service wp_service;

typedef struct wp_connect_options {
  double timeout_seconds;  // for each call; 0 waits for ever
  bool no_shared_memory;   // send tensors through the socket, also on the service's own host
  const char *memory;      // a private service's --memory, such as "8G"
  uint32_t threads;        // and its --threads
  // For how long a call is made again after the service has gone away; 0 is 60 seconds, and less
  // than 0 is not at all. wp_connect, wp_create, wp_delete, wp_set_state and wp_store never are.
  double reconnect_seconds;
  // Files, as docs/security.md describes. NULL stands for $WEIGHPOINT_TLS_CERT, _TLS_KEY, _TLS_CA
  // and _TOKEN_FILE, and "" for none. A private service asks for none of them.
  const char *tls_cert, *tls_key, *tls_ca, *token_file;
  bool insecure;  // allows a host that is not loopback without them, as does $WEIGHPOINT_INSECURE=1
} wp_connect_options;

// `where` is HOST:PORT, or a folder if it has a slash or no colon. For a folder it starts a private
// service, which Ctrl-C does not reach and which commits and ends when this process does. The
// program is the `weighpoint` that was built or installed with the library, else the one on PATH.
wp_service *wp_connect(const char *where, const wp_connect_options *options, wp_call *call);

// HOST:PORT, also of a private service.
const char *wp_address(const wp_service *service);

// Makes calls under way and later ones fail, and waits while a private service commits and ends.
// It may be repeated.
bool wp_close(wp_service *service, wp_call *call);

// Closes the connection if need be, and gives up the handle.
void wp_service_free(wp_service *service);

// Memory, aligned to 64 bytes and of unspecified content, that a service on this host reads and
// writes in place: tensors that lie end to end in it, in the component's order, are not copied.
// What is freed is used again, so a loop may allocate and free in every turn.
void *wp_allocate(wp_service *service, size_t bytes, wp_call *call);
void wp_free(void *memory);

// Copy or compare, on the connection's threads, between pieces of memory and a run in which they
// lie end to end, such as wp_allocate's. A piece that points at its own place there is left out.
void wp_gather(wp_service *service, const struct iovec *pieces, size_t count, void *run);
void wp_scatter(wp_service *service, const struct iovec *pieces, size_t count, const void *run);
bool wp_equal(wp_service *service, const struct iovec *pieces, size_t count, const void *run);

// ---- Tensors

enum { WP_MAX_RANK = 8 };

typedef enum wp_dtype { WP_FP32, WP_BF16, WP_FP16 } wp_dtype;

typedef struct wp_tensor {
  const char *name;
  void *data;  // row-major, with no gaps
  wp_dtype dtype;
  uint32_t rank;
  int64_t shape[WP_MAX_RANK];
} wp_tensor;

// The type in which tensors travel. By default it is theirs, or fp32 if they have several.
typedef enum wp_wire { WP_WIRE_DEFAULT, WP_WIRE_FP32, WP_WIRE_BF16, WP_WIRE_FP16 } wp_wire;

// Gradients to send, or room for weights.
typedef struct wp_data {
  // Either some of the component's tensors, in any order,
  const wp_tensor *tensors;
  size_t count;
  // or all of them, end to end in the component's order.
  void *flat;
  size_t flat_bytes;
  wp_dtype flat_dtype;

  wp_wire wire;
} wp_data;

typedef struct wp_bytes {
  const void *data;
  size_t size;
} wp_bytes;

// ---- Components

typedef enum wp_durability {
  WP_DURABILITY_STEP,    // an acknowledged step survives a crash
  WP_DURABILITY_COMMIT,  // the last commit does
} wp_durability;

typedef struct wp_settings {
  // JSON objects with PyTorch's argument names: {"type": "adamw", "lr": 0.001}. NULL is {}.
  const char *optimizer, *lr_schedule;
  double clip_norm;  // 0: no clipping
  bool gap_aware;
  wp_durability durability;
  // With WP_DURABILITY_COMMIT the service commits this often (0: every 300 seconds) and when it
  // ends, unless commits are manual.
  double commit_seconds;
  bool manual_commits;
  uint32_t window;  // how many steps beyond the next one a push may be for
  // Each handle steps on its own, at most `max_staleness` steps after the version that it pulled.
  bool independent;
  uint32_t max_staleness;
  // The client has an optimizer of its own and hands in each version with wp_store. There are
  // commits, but no pushes, steps or predictions.
  bool client_steps;
  wp_bytes metadata;  // the caller's own, up to 1 MiB
} wp_settings;

typedef enum wp_predictor {
  WP_MSNAG,   // the optimizer's own steps on no further gradient
  WP_LINEAR,  // the last update again
} wp_predictor;

typedef struct wp_prediction {
  uint32_t ahead;  // steps; 0 gives the true weights
  wp_predictor predictor;
  bool nag;  // one step even at `ahead` 0
} wp_prediction;

// A stash that is made along with a version, and pulled by that version, type and prediction.
// It has no lease, and commits hold it.
typedef struct wp_declared {
  wp_dtype dtype;
  wp_prediction prediction;
  uint64_t until_version;  // it is dropped when the component gets there
} wp_declared;

typedef struct wp_commit_options {
  bool has_tag;  // otherwise the tag is the version
  uint64_t tag;
  bool keep;          // until it is released; otherwise until the next commit that is asked for
  wp_bytes metadata;  // the caller's own, up to 16 MiB
} wp_commit_options;

// Who a handle is among those that share steps. Independent writers need none.
typedef struct wp_writer {
  uint64_t contributor;  // gradients are summed in this order; each writer needs its own
  // If not 0, a step waits until each of so many has pushed as often as this handle has.
  uint64_t contributors;
} wp_writer;

typedef struct wp_create_options {
  wp_settings settings;
  wp_writer writer;
  const wp_declared *declared;  // stashes of version 0
  size_t declared_count;
  const wp_commit_options *commit;  // for version 0, which is otherwise an automatic commit
} wp_create_options;

// A handle belongs to one generation of its component. After a rewind or a new state that came
// through another handle, or a restart that may have lost steps, its calls are WP_CONFLICT until
// wp_refresh.
typedef struct wp_component wp_component;

// Makes a component from its first weights, in their order. WP_EXISTS if the name is taken.
wp_component *wp_create(wp_service *service, const char *name, const wp_tensor *weights,
                        size_t count, const wp_create_options *options, wp_call *call);
wp_component *wp_open(wp_service *service, const char *name, const wp_writer *writer,
                      wp_call *call);
void wp_component_free(wp_component *component);

typedef struct wp_load_options {
  bool allow_older;      // than the version that the service has
  double stall_seconds;  // that a donor may take for 4 MiB before it is given up; 0: 10
  wp_writer writer;
} wp_load_options;

// Has the service copy the most advanced component of this name from other services (HOST:PORT, as
// it reaches them): one version's state and stashes, and the commits that were asked for. The copy
// replaces its own, if it has one, whole and durably. With no donor it is WP_NOT_FOUND, or
// WP_CONFLICT if there are only older ones, and the message gives each peer's reason.
wp_component *wp_load_from_peers(wp_service *service, const char *name, const char *const *peers,
                                 size_t peer_count, const wp_load_options *options, wp_call *call);

// Takes the component as it is now. A handle that has tried to push or step begins the step anew:
// what its contributor has pushed to steps that are not applied yet is dropped.
bool wp_refresh(wp_component *component, wp_call *call);

// Removes a component with its stashes and commits.
bool wp_delete(wp_service *service, const char *name, wp_call *call);

// What a handle knows without asking.
typedef struct wp_position {
  uint64_t version;  // the latest that it has seen; its pushes go to the step after it
  uint64_t generation;
  // Names and shapes, in order. The list lasts as long as the handle, and its address changes only
  // when the component's tensors do.
  const wp_tensor *tensors;
  size_t tensor_count;
  uint64_t elements;
} wp_position;

void wp_get_position(wp_component *component, wp_position *position);

typedef struct wp_commit_info {
  uint64_t tag, version;
  bool keep;
  bool automatic;  // made by the service, and replaced by any later commit
  int64_t unix_seconds;
  wp_bytes metadata;
} wp_commit_info;

typedef struct wp_description {
  const char *name;
  wp_settings settings;
  const wp_tensor *tensors;  // names and shapes; NULL from wp_list
  size_t tensor_count;
  uint64_t elements, version, generation, skipped_steps;
  uint64_t durable_version;  // what a restart would come back to
  uint64_t state_bytes, stash_count, stash_bytes;
  const wp_commit_info *commits;  // oldest first; with no metadata from wp_list
  size_t commit_count;
  const char *commit_error;     // why the last commit failed, or ""
  struct wp_description *next;  // in a list
} wp_description;

wp_description *wp_describe(wp_service *service, const char *name, wp_call *call);

// All components, by name. *first is NULL if there is none.
bool wp_list(wp_service *service, wp_description **first, wp_call *call);

// Frees those that follow it too.
void wp_description_free(wp_description *first);

// ---- Weights

// A request for weights. After a failure their room holds nothing of use.
typedef struct wp_weights {
  wp_data into;
  wp_prediction prediction;
  // Keep all tensors, as they are sent, until they are released or the lease runs out. Each use
  // renews the lease; 0 is 600 seconds.
  bool make_stash;
  double lease_seconds;

  // The answer.
  uint64_t version, stash;
} wp_weights;

typedef enum wp_source {
  WP_PRESENT,
  WP_VERSION,   // exactly version `number`: waits for it, or sends its declared stash
  WP_AT_LEAST,  // waits for version `number`, and sends it or a later one
  WP_STASH,     // stash `number` again, which must travel in the type that it was made in
} wp_source;

typedef struct wp_pull_options {
  wp_source source;
  uint64_t number;
  bool ignore_pending;  // predict as if nothing had been pushed towards the next step
} wp_pull_options;

bool wp_pull(wp_component *component, wp_weights *weights, const wp_pull_options *options,
             wp_call *call);

// Drops stashes, and commits by their tags. Those that are gone already are no error.
bool wp_release(wp_component *component, const uint64_t *stashes, size_t stash_count,
                const uint64_t *tags, size_t tag_count, wp_call *call);

// ---- Steps
//
// A push or a step counts whole or not at all, and never twice. One that is cut off (interrupted,
// timed out, or its connection lost) may have counted, and the handle finds out:
//
// - Make the same call again, with the same gradient, and it has counted exactly once.
// - Or ask wp_settle whether it counted, and go on from there.
// - If you go on with another gradient unaware that it counted, that call is WP_CONFLICT, once.
//
// Until one of these has reached the service, it may still be using wp_allocate's memory.

// Adds a gradient to a step: to the next one if `step` is 0. Tensors that get no gradient sit the
// step out.
bool wp_push(wp_component *component, const wp_data *gradient, uint64_t step, wp_call *call);

// Waits for the next step's pushes, as wp_step would, and gives the squared norm of their sum.
bool wp_measure(wp_component *component, uint64_t expected_pushes, double *squared_norm,
                wp_call *call);

typedef struct wp_step_options {
  const wp_data *gradient;  // a last push
  wp_weights *weights;      // gets the new version's

  uint64_t step;             // the version that it is to make; 0 is the next
  uint64_t expected_pushes;  // of all contributors; 0 leaves it to wp_writer
  double divisor;            // of the gradients' sum; 0 is 1
  const double *rates;       // one for each group, in place of the schedule's
  size_t rate_count;
  const char *optimizer;  // new options from this step on; it must keep the same moments
  // The sum of wp_measure's answers over several components, to clip and skip by.
  const double *total_squared_norm;

  // The weights that the gradient was computed on, for the gap: a stash, which the step releases
  // unless it is to be kept, or a declared one of `declared_version`.
  uint64_t stash;
  bool keep_stash;
  const wp_declared *declared_stash;
  uint64_t declared_version;

  const wp_declared *declared;  // stashes to make of the new version
  size_t declared_count;
  const wp_commit_options *commit;  // commits the new version in the background
  // For an independent writer. By default the last version that it pulled before the step's first
  // push.
  const uint64_t *based_on;
} wp_step_options;

typedef struct wp_step_result {
  uint64_t version;
  double grad_norm;  // of the sum over the divisor, before clipping
  double gap;        // the sum over tensors of |weights - stash|, before the step
  bool skipped;      // the gradient was not finite, and only the version has moved
  uint64_t skipped_steps;
  double rate;  // the first group's
} wp_step_result;

// Applies the step. If several contributors call it, it is applied once and all get the answer.
// `result` may be NULL.
bool wp_step(wp_component *component, const wp_step_options *options, wp_step_result *result,
             wp_call *call);

// Says whether the last push or step was cut off and yet counted. If not, it never will.
bool wp_settle(wp_component *component, bool *counted, wp_call *call);

// ---- Commits and whole states

// Makes the present version durable. `info` may be NULL, and gets no metadata.
bool wp_commit(wp_component *component, const wp_commit_options *options, wp_commit_info *info,
               wp_call *call);

// Goes back to a commit: with a NULL `tag`, to the newest that was asked for, else the newest.
// Pushes and stashes are dropped, and the handle joins the new generation.
wp_description *wp_rewind(wp_component *component, const uint64_t *tag, wp_call *call);

// What a tensor's optimizer remembers besides arrays.
typedef struct wp_counters {
  uint64_t steps;     // PyTorch's "step"
  bool stepped_last;  // it took part in the last step
  double last_rate, highest_rate;
  double scalars[2];  // [0] is NAdam's "mu_product" and Adafactor's "RMS"
} wp_counters;

typedef struct wp_moment {
  const char *tensor;
  wp_tensor value;  // under PyTorch's name where it has one: "exp_avg"
} wp_moment;

typedef struct wp_state {
  wp_settings settings;
  uint64_t version, skipped_steps;
  const wp_tensor *weights;
  const wp_counters *counters;  // one for each of the weights; NULL stands for zeros
  size_t tensor_count;
  const wp_moment *moments;  // those that are not listed are zeros
  size_t moment_count;
} wp_state;

// One version's whole state, in fp32. With `describe_only` every `data` is NULL.
wp_state *wp_get_state(wp_component *component, bool describe_only, wp_call *call);
void wp_state_free(wp_state *state);

// Replaces settings, tensors and state, and with `commit` makes that durable before it returns.
// Pushes and stashes are dropped, and the handle joins the new generation.
bool wp_set_state(wp_component *component, const wp_state *state, const wp_commit_options *commit,
                  wp_call *call);

// For a component with `client_steps`: sets a state whose tensors, which may differ from the last
// one's, are the client's weights and moments, and whose metadata holds its scalars. With a NULL
// `version` it is the next.
bool wp_store(wp_component *component, const wp_tensor *tensors, size_t count, wp_bytes metadata,
              const uint64_t *version, const wp_commit_options *commit, wp_call *call);

// ---- Reading a job's model, which a read-only token allows

typedef struct wp_job {
  const char *name;
  wp_service *const *services;  // all that have its components; the first one's timeouts count
  size_t service_count;
} wp_job;

// Waits until the job has a complete commit, the newest of which is not of step *known, and gives
// that one's step. `known` may be NULL.
bool wp_await_commit(const wp_job *job, const uint64_t *known, uint64_t *step, wp_call *call);

// Texts that the job does not know are "".
typedef struct wp_model {
  uint64_t step;
  const wp_tensor *tensors;  // under Hugging Face's names; a tied one is there once
  size_t tensor_count;
  const char *config;          // Hugging Face's config.json
  const char *adapter_config;  // PEFT's, if the tensors are an adapter's
  bool has_frozen;             // the tensors that the job does not train are missing
  const char *base_model;      // the model that the job started from, which has those
} wp_model;

// The true weights of the complete commit of *step, or with NULL of the newest, while the job goes
// on. WP_NOT_FOUND if it has released that commit.
wp_model *wp_pull_model(const wp_job *job, const uint64_t *step, wp_dtype type, wp_call *call);
void wp_model_free(wp_model *model);

// ---- Modules that `weighpoint worker --serve` offers. proto/modules.proto has the calls' rules.

enum { WP_MAX_MODULE_TENSORS = 16 };

// Those of the first three types have gradients, of the same type.
typedef enum wp_element {
  WP_ELEMENT_FP32,
  WP_ELEMENT_BF16,
  WP_ELEMENT_FP16,
  WP_ELEMENT_INT32,
  WP_ELEMENT_INT64,
  WP_ELEMENT_BOOL,
} wp_element;

typedef struct wp_schema {
  char name[64];
  wp_element type;
  uint32_t rank;
  int64_t shape[WP_MAX_RANK];  // of one row
} wp_schema;

typedef struct wp_module_info {
  wp_schema inputs[WP_MAX_MODULE_TENSORS], outputs[WP_MAX_MODULE_TENSORS];
  size_t input_count, output_count;
  uint64_t version, skipped_steps;
  uint64_t step_every;  // Backward calls; 0 if it is frozen
  uint64_t min_batch, max_batch;
  uint64_t queued, tickets, batches;
} wp_module_info;

typedef struct wp_module wp_module;

// `address` is HOST:PORT.
wp_module *wp_module_connect(const char *address, const wp_connect_options *options, wp_call *call);
void wp_module_free(wp_module *module);

bool wp_module_describe(wp_module *module, wp_module_info *info, wp_call *call);

// One tensor [rows, ...]: row-major, with no gaps.
typedef struct wp_array {
  void *data;
  size_t size;  // in bytes
} wp_array;

// Tensors to send and room for the answer's, in the schemas' order. A forward has the inputs and
// the outputs. A backward has the gradients of the outputs and of the inputs that have one.
typedef struct wp_module_data {
  const wp_array *given;
  size_t given_count;
  const wp_array *results;
  size_t result_count;
} wp_module_data;

typedef struct wp_forward_options {
  uint64_t rows;
  bool train;  // dropout and batch statistics are on, and its backward teaches the module
} wp_forward_options;

// With a `ticket` the server keeps what a backward needs, until wp_module_release or its lease.
bool wp_module_forward(wp_module *module, const wp_forward_options *options,
                       const wp_module_data *data, uint64_t *ticket, wp_call *call);

// A ticket counts once, also if a call that was cut off is made again, which gets the first answer.
// Success releases it.
bool wp_module_backward(wp_module *module, uint64_t ticket, const wp_module_data *data,
                        wp_call *call);

// For a ticket that will get no backward. The server hears of it with the next forward.
void wp_module_release(wp_module *module, uint64_t ticket);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
