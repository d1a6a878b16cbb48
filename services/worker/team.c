#include "services/worker/team.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "services/base/memory.h"
#include "services/worker/job/job_pipeline.h"

enum { REST_MICROSECONDS = 250000 };

void team_init(team *self, const job *settings, workload *work, int rank,
               const rpc_credentials *credentials, crew *threads) {
  *self = (team){.job = settings,
                 .work = work,
                 .rank = rank,
                 .stage = rank % (int)settings->stages,
                 .replica = rank / (int)settings->stages,
                 .crew = threads,
                 .credentials = credentials,
                 .schedule = job_schedule(settings),
                 .partition = work->partition};
  self->services = memory_new(client *, settings->service_count);
  for (size_t i = 0; i < settings->service_count; i++) {
    self->services[i] = client_create(
        &(client_options){.address = settings->services[i], .credentials = credentials});
  }
  self->parts = memory_new(part, self->partition.count);
  for (uint32_t i = 0; i < self->partition.count; i++) {
    const model_component *model = &self->partition.components[i];
    self->parts[i] = (part){
        .model = model,
        .index = i,
        .name = memory_format("%s/%s", settings->name, model->name),
        .delay = job_delay(settings, model),
        .is_owned = model->users[0] == rank,
    };
    bool is_used = settings->tasks.count ? task_table_has_on_rank(&settings->tasks, i, rank)
                                         : model_component_is_used_by(model, self->stage);
    if (!is_used) continue;
    assert(self->used_count < PARTITION_MAX_USED);
    self->parts[i].use = self->used_count;
    self->used[self->used_count++] = &self->parts[i];
  }
}

void team_choose_lag(team *self, bool is_for_gpu) {
  job lagged = *self->job;
  self->has_gpu_lag = is_for_gpu && job_leaves_lag_open(&lagged);
  if (self->has_gpu_lag) lagged.lag = job_gpu_lag(&lagged);
  self->schedule.lag = lagged.lag;
  for (part *each = self->parts; each < self->parts + self->partition.count; each++)
    each->delay = job_delay(&lagged, each->model);
}

void team_clear(team *self) {
  if (!self->job) return;
  for (size_t i = 0; i < self->job->service_count; i++) client_destroy(self->services[i]);
  for (size_t i = 0; i < self->partition.count; i++) free(self->parts[i].name);
  free((void *)self->services);
  free(self->parts);
}

bool team_is_break(status_code code) {
  return code == STATUS_UNAVAILABLE || code == STATUS_DEADLINE || code == STATUS_CANCELLED ||
         code == STATUS_INTERNAL;
}

// A rank asks only for what fits the state that it knows, so a misfit means that this is past: the
// service has restarted, or other ranks have rewound it.
bool team_judge(status *error) {
  status_code code = error->code;
  bool is_misfit = code == STATUS_CONFLICT || code == STATUS_NOT_FOUND || code == STATUS_EXISTS;
  if (is_misfit || team_is_break(code)) error->code = STATUS_UNAVAILABLE;
  return false;
}

bool team_call(const team *self, client *service, client_request request, void *response,
               status *error) {
  request.limits = crew_limits(self->crew);
  return client_call(service, &request, response, error) || team_judge(error);
}

bool team_rest(const team *self, status *error) {
  usleep(REST_MICROSECONDS);
  return !self->is_pausing && (!self->crew->has_failed || crew_fail(self->crew, error));
}

void team_announce(const team *self, const char *failure, rpc_limits limits) {
  PbAnnounceRequest message = PB_ANNOUNCE_REQUEST__INIT;
  message.job = (char *)self->job->name;
  message.generation = self->generation;
  message.failure = (char *)failure;
  // If this is lost, so is the service, and with it the generation.
  client_call(self->services[0], &(client_request){&message, .limits = limits}, NULL, &(status){0});
}

static PbExchangeRequest exchange_of(const team *self, const char *round, uint32_t total) {
  PbExchangeRequest message = PB_EXCHANGE_REQUEST__INIT;
  message.job = (char *)self->job->name;
  message.generation = self->generation;
  message.round = (char *)round;
  message.part_count = total;
  return message;
}

static bool exchange(const team *self, PbExchangeRequest *message, PbExchangeResponse **response,
                     status *error) {
  double began = clock_seconds();
  bool ok = team_call(self, self->services[0], (client_request){message}, (void *)response, error);
  trace_add(self->trace, began, (trace_mark){TRACE_WAIT_RANKS});
  return ok;
}

bool team_sum(const team *self, const char *round, uint32_t total, const team_share *own,
              size_t own_count, double *sum, status *error) {
  PbExchangeRequest message = exchange_of(self, round, total);
  message.n_parts = own_count;
  message.parts =
      (PbExchangeRequest__Part **)rpc_new_list(&pb_exchange_request__part__descriptor, own_count);
  for (size_t i = 0; i < own_count; i++) {
    message.parts[i]->index = own[i].index;
    message.parts[i]->value = own[i].value;
  }
  PbExchangeResponse *response;
  bool ok = exchange(self, &message, &response, error);
  if (ok) *sum = response->sum;
  rpc_free(response);
  free((void *)message.parts);
  return ok;
}

typedef struct round_name {
  char text[80];
} round_name;

static round_name replicas_round(const team *self, const char *purpose, int64_t step) {
  round_name name;
  snprintf(name.text, sizeof name.text, "%s %" PRId64 " of stage %d", purpose, step, self->stage);
  return name;
}

bool team_sum_replicas(const team *self, const char *purpose, int64_t step, double *value,
                       status *error) {
  team_share own = {(uint32_t)self->replica, *value};
  return self->job->replicas == 1 || team_sum(self, replicas_round(self, purpose, step).text,
                                              (uint32_t)self->job->replicas, &own, 1, value, error);
}

bool team_gather_replicas(const team *self, const char *purpose, int64_t step, module_bytes *items,
                          status *error) {
  round_name round = replicas_round(self, purpose, step);
  PbExchangeRequest__Part own = PB_EXCHANGE_REQUEST__PART__INIT;
  own.index = (uint32_t)self->replica;
  own.attachment = (ProtobufCBinaryData){items[own.index].size, items[own.index].data};
  PbExchangeRequest message = exchange_of(self, round.text, (uint32_t)self->job->replicas);
  message.parts = (PbExchangeRequest__Part *[]){&own};
  message.n_parts = 1;
  message.fetching_case = PB_EXCHANGE_REQUEST__FETCHING_FETCH;
  for (message.fetch = 0; message.fetch < message.part_count; message.fetch++) {
    if (message.fetch == own.index) continue;
    PbExchangeResponse *response;
    if (!exchange(self, &message, &response, error)) return false;
    ProtobufCBinaryData got = response->attachment;
    items[message.fetch] = (module_bytes){got.len ? memory_copy(got.data, got.len) : NULL, got.len};
    rpc_free(response);
    message.n_parts = 0;
  }
  return true;
}

bool team_broadcast(const team *self, const char *round, int from, double *value, status *error) {
  return team_sum(self, round, 1, &(team_share){0, *value}, self->rank == from, value, error);
}

bool team_barrier(const team *self, const char *round, status *error) {
  double unused;
  team_share own = {(uint32_t)self->rank, 0};
  return team_sum(self, round, (uint32_t)job_ranks(self->job), &own, 1, &unused, error);
}

PbView team_view(const team *self, int64_t ahead) {
  PbView view = PB_VIEW__INIT;
  view.dtype = (PbDtype)self->precision;
  view.ahead = (uint32_t)ahead;
  view.predictor =
      self->job->predict == JOB_PREDICT_LINEAR ? PB_PREDICTOR__LINEAR : PB_PREDICTOR__MSNAG;
  return view;
}

void team_declare(const team *self, const part *target, int64_t version, team_stashes *result) {
  planned_stash planned[SCHEDULE_MAX_STASHES];
  result->count = schedule_stashes(&self->schedule, target->delay, version, planned);
  for (size_t i = 0; i < result->count; i++) {
    result->views[i] = team_view(self, planned[i].ahead);
    result->list[i] = &result->messages[i];
    pb_declared_stash__init(result->list[i]);
    result->list[i]->view = &result->views[i];
    result->list[i]->until_version = (uint64_t)planned[i].until_version;
  }
}

bool team_pull(const part *source, int64_t version, PbView view, void *values, rpc_limits limits,
               status *error) {
  PbWeightsRequest wanted = PB_WEIGHTS_REQUEST__INIT;
  wanted.view = &view;
  PbPullRequest message = PB_PULL_REQUEST__INIT;
  message.component = source->name;
  message.weights = &wanted;
  message.source_case = PB_PULL_REQUEST__SOURCE_VERSION;
  message.version = (uint64_t)version;
  message.generation = source->generation;
  message.ignore_pending = true;
  struct iovec place = {values,
                        (size_t)source->model->tensors.elements * dtype_size((dtype)view.dtype)};
  client_request request = {&message, .receive = {&place, 1}, .limits = limits};
  return client_call(source->service, &request, NULL, error) || team_judge(error);
}
