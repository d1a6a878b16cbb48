#include "services/worker/serving/serving.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/pool.h"
#include "services/rpc/health.h"
#include "services/rpc/reflection.h"
#include "services/worker/device_choice.h"
#include "services/worker/serving/front.h"

static const double TURN_SECONDS = 0.1, GRACE_SECONDS = 1, SPARE_SECONDS = 10;

static bool open_runner(runner *self, const serving_options *options, status *error) {
  const worker_options *worker = options->worker;
  const job *plan = worker->job;
  workload *work = worker->work;
  workload_hardware present = work->table->find_hardware(work, plan->device != JOB_DEVICE_CPU);
  device_choice choice;
  if (!device_choose(&present, plan->device, plan->precision, worker->local_rank, &choice, error))
    return false;
  int share = MAXIMUM(pool_processors() / worker->local_ranks, 1);
  workload_stage shape = {.stage = worker->rank % (int)plan->stages,
                          .slots = 1,
                          .precision = choice.precision,
                          .gpu = choice.gpu,
                          .threads = plan->threads ? (int)plan->threads : share};
  module_bytes state = {0};
  device *memory;
  bool ok = learner_open(&self->weights, options, choice.precision, &state, error) &&
            (self->module = work->table->open_module(work, &shape, &memory, error)) != NULL &&
            (!state.size || self->module->table->restore_state(self->module, &state, 1, error));
  free(state.data);
  buffer *first = NULL;
  if (!ok || !runner_save(self, &first, error)) return false;
  self->state = first;
  self->inputs = options->schema->inputs;
  self->outputs = options->schema->outputs;
  self->d_inputs = bundle_form_gradients(&self->inputs);
  self->d_outputs = bundle_form_gradients(&self->outputs);
  return true;
}

static bool take_turn(runner *self, desk *queue) {
  desk_work work = desk_take(queue, TURN_SECONDS);
  for (size_t i = 0; i < work.released_count; i++) tickets_release(&self->kept, work.released[i]);
  tickets_expire(&self->kept);
  bool ok = !work.count || runner_run(self, work.batch, work.count);
  desk_finish(queue, work.batch, work.count);
  free((void *)work.batch);
  free(work.released);
  buffer_trim(SPARE_SECONDS);
  return ok && (!self->is_changed || !learner_is_commit_due(&self->weights) ||
                runner_commit(self, false));
}

static void announce(const learner *weights, const rpc_server *server) {
  log_line("%.2fM parameters in %s at version %" PRIu64 "%s",
           (double)weights->tensors.elements / 1e6, dtype_name(weights->precision),
           (uint64_t)weights->version, weights->learns ? "" : ", frozen");
  printf("listening on %s\n", rpc_server_address(server));
  fflush(stdout);
}

static bool serve(runner *self, const serving_options *options, status *error) {
  const serving_settings *settings = options->settings;
  front door = {
      settings,
      self,
      {{settings->min_batch, settings->max_batch, settings->batch_wait}, settings->max_queue}};
  rpc_service all[] = {front_service(&door),
                       health_service(all),
                       reflection_service(all),
                       reflection_alpha_service(all),
                       {0}};
  rpc_server *server = rpc_server_start(settings->listen, options->worker->credentials, all,
                                        ARRAY_LENGTH(all) - 1, error);
  if (!server) return false;
  page_add_source(front_write_metrics, &door);
  announce(&self->weights, server);
  bool ok = true;
  while (ok && !*options->worker->stop) ok = take_turn(self, &door.queue);
  page_remove_sources(&door);
  desk_close(&door.queue);
  rpc_server_stop(server, GRACE_SECONDS);
  desk_clear(&door.queue);
  tickets_clear(&self->kept);
  ok = ok && (!(self->is_changed || self->weights.gathered_calls) || runner_commit(self, true));
  return ok ||
         status_fail(error, self->failure.code, "%s; start it again to resume from its last commit",
                     self->failure.message);
}

bool serving_run(const serving_options *options, status *error) {
  runner self = {0};
  tickets_init(&self.kept, &self.weights, options->settings);
  bool ok = open_runner(&self, options, error) && serve(&self, options, error);
  buffer_release(self.state);
  if (self.module) self.module->table->destroy(self.module);
  learner_close(&self.weights);
  return ok;
}
