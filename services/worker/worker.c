#include "services/worker/worker.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "services/base/fault.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/units.h"
#include "services/worker/device_choice.h"
#include "services/worker/links/chain.h"
#include "services/worker/records/events.h"
#include "services/worker/records/tensorboard.h"
#include "services/worker/records/vitals.h"
#include "services/worker/recovery/commits.h"
#include "services/worker/recovery/joining.h"
#include "services/worker/recovery/lookout.h"
#include "services/worker/recovery/resume.h"
#include "services/worker/recovery/setbacks.h"
#include "services/worker/recovery/states.h"
#include "services/worker/result.h"
#include "services/worker/stage/stage.h"

static const double ANNOUNCE_SECONDS = 10;
// A partner's death may look like NCCL's fault, so the first setbacks are not held against it.
enum { SETBACKS_TO_SHUN_NCCL = 3 };

// A rank during one generation.
typedef struct worker {
  const worker_options *options;
  const job *job;
  bool is_writer;  // of the run's folder
  int gpu;         // -1 for the CPU
  crew crew;
  team team;
  membership *member;
  lookout *lookout;
  links *links;
  routes *routes;
  bool shuns_nccl;
  reporter *reports;
  resume_point start;
  device *device;
  module *module;
  journal journal;
  tensorboard *curves;
  events events;
} worker;

static bool choose_device(worker *self, status *error) {
  const workload *source = self->options->work;
  workload_hardware present =
      source->table->find_hardware(source, self->job->device != JOB_DEVICE_CPU);
  device_choice choice;
  int place =
      self->job->placement ? job_device_of(self->job, self->team.rank) : self->options->local_rank;
  if (!device_choose(&present, self->job->device, self->job->precision, place, &choice, error))
    return false;
  self->gpu = choice.gpu;
  self->team.precision = choice.precision;
  team_choose_lag(&self->team, choice.gpu >= 0);
  return true;
}

// The team is left without a generation if the job turns out to be finished.
static bool meet(worker *self, status *error) {
  const worker_options *options = self->options;
  if (!choose_device(self, error)) return false;
  self->reports = reporter_create(&self->crew);
  self->routes = routes_create(&self->team, options->link_credentials);
  rpc_service guests[] = {reporter_service(self->reports), routes_service(self->routes)};
  self->links = links_open(&self->crew, options->host, options->link_credentials, self->team.stage,
                           (int)self->job->stages, guests, ARRAY_LENGTH(guests), error);
  if (!self->links) return false;
  PbJoinResponse *met;
  bool ok = joining_run(&self->team, self->member, links_address(self->links), &met, error);
  if (ok && met) {
    fault_point("resume.joined");
    int64_t first_rank = self->team.replica * self->job->stages;
    reporter_connect(self->reports, met->addresses[self->job->stages - 1],
                     options->link_credentials, met->generation);
    routes_meet(self->routes, met->addresses);
    self->lookout = lookout_start(&self->team, options->credentials, options->stop, error);
    ok = self->lookout &&
         links_connect(self->links, met->generation, met->addresses + first_rank, error);
  }
  rpc_free(met);
  return ok;
}

static int count_threads(const worker *self) {
  const workload *work = self->team.work;
  double cost = work->table->relative_cost ? work->table->relative_cost(work, self->team.stage) : 1;
  int64_t devices = job_devices(self->job) * self->job->replicas;
  return job_threads(self->job, MINIMUM(self->options->local_ranks, devices), cost);
}

static bool open_module(worker *self, status *error) {
  const job *settings = self->job;
  workload *work = self->team.work;
  workload_stage shape = {.stage = self->team.stage,
                          .replica = self->team.replica,
                          .slots = job_module_slots(settings, self->team.stage),
                          .precision = self->team.precision,
                          .gpu = self->gpu,
                          .threads = count_threads(self),
                          .may_have_routes = job_may_have_routes(settings)};
  self->module = work->table->open_module(work, &shape, &self->device, error);
  return self->module && states_restore(&self->team, self->module, self->start.states, error);
}

static bool open_routes(worker *self, status *error) {
  routes *ways = self->routes;
  const module *computer = self->module;
  route_loads loads = {computer->input_bytes, computer->output_bytes,
                       chain_piece_bytes(&self->team, computer),
                       .has_host_gradients = !self->device};
  if (computer->sizes_vary) loads.input = loads.output = ROUTES_PIECE_BYTES;
  if (!routes_set_up(ways, computer->ends_gpu, loads, self->shuns_nccl, error)) return false;
  links_take_routes(self->links, LINK_PREVIOUS, routes_find(ways, ROUTE_FROM_PREVIOUS),
                    routes_find(ways, ROUTE_TO_PREVIOUS));
  links_take_routes(self->links, LINK_NEXT, routes_find(ways, ROUTE_FROM_NEXT),
                    routes_find(ways, ROUTE_TO_NEXT));
  if (routes_find(ways, ROUTE_FROM_REPLICA) || routes_find(ways, ROUTE_TO_REPLICA))
    self->team.parts[self->team.stage].is_summed = true;
  return true;
}

static void announce(const worker *self) {
  const status *cause = &self->member->last_break;
  if (cause->code) log_warning("the job goes on after: %s", cause->message);
  const char *place = self->gpu < 0 ? "CPU" : "GPU";
  bool has_tasks = self->job->tasks.count > 0;
  size_t parts = has_tasks ? self->team.partition.count : (size_t)self->job->stages;
  log_line("%s trainable parameters in %zu %s%s, %s on %s",
           units_count((double)model_partition_elements(&self->team.partition)).text, parts,
           has_tasks ? "component" : "stage", parts > 1 ? "s" : "",
           dtype_name(self->team.precision), self->device ? self->device->name : place);
  if (self->start.step) log_line("resuming from step %" PRId64, self->start.step);
}

static void tell_of_end(const worker *self) {
  int64_t steps = self->team.schedule.steps;
  if (self->is_writer)
    log_line("all %" PRId64 " steps are done already%s", steps,
             steps < self->job->steps ? ", as the job stopped early" : "");
}

// A round of no parts waits for nobody, but needs the generation.
static bool check_membership(const void *context, status *error) {
  const team *own = context;
  double unused;
  return !own->generation || team_sum(own, "member", 0, NULL, 0, &unused, error);
}

// With some that a resume may change, as they have turned out.
static json_t *describe_settings(const worker *self) {
  json_t *settings = json_deep_copy(self->member->identity);
  json_object_update_new(settings, json_pack("{sI ss ss}", "steps", (json_int_t)self->job->steps,
                                             "precision", dtype_name(self->team.precision),
                                             "device", self->gpu < 0 ? "cpu" : "cuda"));
  return settings;
}

static void publish_trace(const worker *self) {
  const team *own = &self->team;
  json_t *components = json_array();
  for (size_t i = 0; i < own->partition.count; i++)
    json_array_append_new(components, events_text(own->parts[i].model->name));
  trace_publish(own->trace, self->job->out,
                json_pack("{si ss sI si sI so}", "rank", own->rank, "name",
                          job_rank_name(self->job, own->rank).text, "generation",
                          (json_int_t)own->generation, "process", getpid(), "step_every",
                          (json_int_t)self->job->step_every, "components", components));
}

static bool open_journal(worker *self, status *error) {
  drafts fence;
  bool ok = drafts_open(&fence, self->job->out, check_membership, &self->team, error);
  fault_point("resume.opening_metrics");
  if (ok) events_open(&self->events, &fence, self->start.step, describe_settings(self));
  statistics_options reported = {&fence, (int)self->job->stages, self->job->steps_per_epoch,
                                 self->start.step};
  ok = ok && journal_open(&self->journal, self->job, self->start.progress, &fence, error) &&
       reporter_collect(self->reports, &reported, error);
  if (ok) self->curves = tensorboard_start(&fence, metrics_written_step(self->journal.metrics));
  drafts_close(&fence);
  return ok;
}

static bool train(worker *self, int64_t *steps_done, status *error) {
  schedule *plan = &self->team.schedule;
  self->team.schedule.drained_at = journal_drained_at(self->start.progress);
  int64_t early_end = journal_early_end(self->start.progress);
  if (early_end) schedule_shorten(plan, early_end);
  int64_t first = self->start.step * self->job->step_every;
  stage_options stage = {.team = &self->team,
                         .device = self->device,
                         .module = self->module,
                         .links = self->links,
                         .routes = self->routes,
                         .journal = &self->journal,
                         .reports = self->reports,
                         .start = {first, first, journal_evaluated(self->start.progress)}};
  *steps_done = self->start.step;
  vitals_begin(self->start.step, self->job->steps);
  if (stage.start.evaluated == plan->steps) {
    tell_of_end(self);
    *steps_done = self->job->steps;
    return true;
  }
  if (self->is_writer) announce(self);
  if (!open_routes(self, error) || !team_barrier(&self->team, "allocated", error)) return false;
  if (self->is_writer && !open_journal(self, error)) return false;
  publish_trace(self);
  char *metadata = NULL;
  json_t *states = NULL;
  stage_reach reach;
  bool ok = stage_run(&stage, &reach, error) &&
            states_collect(&self->team, self->module, reach.step, &states, error) &&
            journal_checkpoint(&self->journal, states, &metadata, error);
  json_decref(states);
  ok = ok && commits_conclude(&self->team, reach.step, metadata, error);
  schedule_shorten(plan, reach.steps);
  *steps_done = ok && reach.step == reach.steps ? self->job->steps : reach.step;
  free(metadata);
  return ok;
}

static bool export_model(worker *self, status *error) {
  drafts fence;
  bool ok = drafts_open(&fence, self->job->out, check_membership, &self->team, error);
  // The process that finished the job may have died before its last points.
  if (ok && !self->curves) self->curves = tensorboard_start(&fence, self->job->steps);
  ok = ok && result_write(&self->team, &fence, error);
  drafts_close(&fence);
  return ok;
}

static bool work(worker *self, bool is_running, int64_t *steps_done, status *error) {
  if (!meet(self, error)) return false;
  if (!self->team.generation) {
    *steps_done = self->job->steps;
    tell_of_end(self);
  } else if (!resume_run(&self->team, self->member->identity, is_running, &self->start, error) ||
             !open_module(self, error) || !train(self, steps_done, error) ||
             !links_finish(self->links, error) || !routes_finish(self->routes, error)) {
    return false;
  }
  fault_point("ending.committed");
  return !self->is_writer || *steps_done < self->job->steps || export_model(self, error);
}

static void worker_clear(worker *self) {
  lookout_stop(self->lookout);
  links_destroy(self->links);
  routes_destroy(self->routes);
  reporter_destroy(self->reports);
  journal_close(&self->journal);
  tensorboard_stop(self->curves);
  if (self->module) self->module->table->destroy(self->module);
  resume_point_clear(&self->start);
  trace_destroy(self->team.trace);
  team_clear(&self->team);
}

// `failure` is NULL if there was none.
static void record_end(worker *self, int64_t steps_done, bool goes_on, const status *failure) {
  if (failure) {
    events_close(&self->events, goes_on ? "break" : "failure", steps_done, failure->message);
  } else {
    events_close(&self->events, goes_on ? "pause" : "finish",
                 goes_on ? steps_done : self->team.schedule.steps, NULL);
  }
}

// Whether the rank is to meet the others again after a failure. If not, they are told.
static bool may_heal(worker *self, setbacks *failures, int64_t step, status *error) {
  // The model of a finished job is written without a generation.
  if (!self->team.generation && step < self->job->steps) return false;
  if (error->code == STATUS_UNAVAILABLE && setbacks_allow(failures, step, error)) return true;
  status told = *error;
  status_add_context(&told, "%s failed", job_rank_name(self->job, self->team.rank).text);
  team_announce(&self->team, told.message, (rpc_limits){ANNOUNCE_SECONDS});
  return false;
}

bool worker_run(const worker_options *options, int64_t *steps_done, status *error) {
  const job *settings = options->job;
  json_t *identity = job_identity(settings, options->work->identity);
  membership member = {identity, options->stop, options->patience_seconds,
                       options->handover_seconds};
  setbacks failures = {0};
  bool shuns_nccl = false;
  bool ok = true;
  *steps_done = 0;
  for (bool goes_on = true; goes_on;) {
    worker self = {.options = options,
                   .job = settings,
                   .is_writer = worker_is_writer(options),
                   .member = &member,
                   .shuns_nccl = shuns_nccl};
    team_init(&self.team, settings, options->work, options->rank, options->credentials, &self.crew);
    self.team.trace = trace_create(options->rank);
    ok = work(&self, *steps_done > 0 || failures.furthest_step > 0, steps_done, error) ||
         crew_fail(&self.crew, error);
    goes_on = ok ? *steps_done < settings->steps : may_heal(&self, &failures, *steps_done, error);
    if (goes_on && !ok) vitals_count_heal();
    shuns_nccl |= failures.count >= SETBACKS_TO_SHUN_NCCL && routes_blame_nccl(self.routes);
    member.last_break = ok ? (status){0} : *error;
    record_end(&self, *steps_done, goes_on, ok ? NULL : error);
    worker_clear(&self);
    if (goes_on && *options->stop) {
      if (!ok) error->code = STATUS_CANCELLED;
      break;
    }
  }
  json_decref(identity);
  return ok;
}
