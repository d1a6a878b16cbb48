#include <inttypes.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/cli/arguments.h"
#include "services/cli/outcome.h"
#include "services/cli/rank.h"
#include "services/cli/run_folder.h"
#include "services/hosted/calls.h"
#include "services/hosted/hosted_workload.h"
#include "services/worker/balance.h"
#include "services/worker/job/job_keys.h"
#include "services/worker/links/routes.h"

struct wp_rank {
  arguments given;
  rank rank;
  char *job_text;
  run_folder folder;     // if it has `out`
  char *name, *address;  // of its own service
};

static char *describe(const rank *self) {
  static const char *const devices[] = {"auto", "cpu", "cuda"};
  const job *plan = &self->plan;
  json_t *all = json_pack("{si sI si sb ss ss sO? sO? sI sI sI ss sI}", "rank", self->options.rank,
                          "ranks", (json_int_t)job_ranks(plan), "local_ranks",
                          self->options.local_ranks, "has_services", plan->service_count > 0, "out",
                          plan->out, "task", plan->torch.task, "args", plan->torch.args, "cuts",
                          plan->torch.cuts, "stages", (json_int_t)plan->stages, "micro_batch",
                          (json_int_t)plan->micro_batch, "seed", (json_int_t)plan->seed, "device",
                          devices[plan->device], "threads", (json_int_t)plan->threads);
  if (plan->is_served)
    json_object_update_new(all, json_pack("{sb ss?}", "serves", true, "store", self->store));
  json_object_update_new(all, json_pack("{sO? sb}", "tasks", plan->task_tree, "bucketing",
                                        plan->bucketing.tokens > 0));
  char *text = json_dumps(all, JSON_COMPACT);
  json_decref(all);
  return text;
}

static bool open_rank(wp_rank *self, char **words, status *error) {
  static const command syntax = {
      .name = "worker", .usage = RANK_USAGE, .options = rank_options, .settings = job_keys};
  if (!arguments_parse(&syntax, words, &self->given, error)) return false;
  if (!rank_read(&self->given, &self->rank, error) || !rank_place(&self->rank, error)) return false;
  if (!self->rank.plan.torch.task) {
    return status_fail(error, STATUS_INVALID, "the job needs 'model.task', which names its model");
  }
  self->job_text = describe(&self->rank);
  return rank_show_metrics(&self->rank, error);
}

wp_rank *wp_rank_open(char **words, wp_call *call) {
  wp_rank *self = memory_new(wp_rank, 1);
  status error = {0};
  if (call_tell(open_rank(self, words, &error), &error, call)) return self;
  wp_rank_free(self);
  return NULL;
}

const char *wp_rank_job(const wp_rank *self) { return self->job_text; }

static bool check_lengths(const bucket_rule *rule, const int64_t *lengths, int64_t examples,
                          status *error) {
  if (!rule->tokens || examples < 1)
    return status_fail(error, STATUS_INVALID, "this takes a job with bucketing, and examples");
  for (int64_t i = 0; i < examples; i++) {
    if (lengths[i] >= 0 && lengths[i] <= rule->tokens) continue;
    return status_fail(error, STATUS_INVALID,
                       "an example has the length %" PRId64 ", but bucketing.tokens is %" PRId64
                       ": raise that, or cut the examples short",
                       lengths[i], rule->tokens);
  }
  return true;
}

int64_t wp_rank_cut_buckets(const wp_rank *self, const int64_t *lengths, int64_t examples,
                            bool in_order, int64_t *order, int64_t *firsts, wp_call *call) {
  bucket_rule rule = self->rank.plan.bucketing;
  if (in_order) rule.batches = 1;
  status error = {0};
  if (!call_tell(check_lengths(&rule, lengths, examples, &error), &error, call)) return 0;
  buckets cut = {order, firsts};
  buckets_cut(&cut, &rule, lengths, examples);
  for (int64_t i = 0; in_order && i < examples; i++) order[i] = i;
  return cut.count;
}

bool wp_balance(const double *costs, size_t count, size_t stages, size_t *firsts) {
  if (stages < 1 || stages > count) return false;
  balance_cut(costs, count, stages, BALANCE_ALL, firsts);
  return true;
}

const char *wp_rank_claim_folder(wp_rank *self, wp_call *call) {
  status error = {STATUS_INVALID, "mirror needs `weighpoint train`, or `services` with --mirror"};
  if (self->folder.out) run_folder_release(&self->folder);
  bool ok = !self->rank.plan.mirror &&
            run_folder_claim(&self->rank.plan, NULL, false, &self->folder, &error);
  if (!call_tell(ok, &error, call)) return NULL;
  return json_string_value(json_object_get(self->folder.identity, "name"));
}

void wp_rank_use_service(wp_rank *self, const char *name, const char *address) {
  job *plan = &self->rank.plan;
  free(self->name);
  free(self->address);
  plan->name = self->name = memory_string(name);
  plan->service_count = 0;
  memory_append(plan->services, plan->service_count) = self->address = memory_string(address);
}

bool wp_rank_run(wp_rank *self, const wp_workload *host, wp_call *call) {
  status error = {0};
  if (!rank_check_services(&self->rank, &error)) return call_tell(false, &error, call);
  workload *work = hosted_workload_open(host, &self->rank.plan, &error);
  if (!work) return call_tell(false, &error, call);
  if (host->gpus && job_may_have_routes(&self->rank.plan))
    routes_prepare_process(self->rank.options.host);
  outcome result = rank_run(&self->rank, work, &error);
  work->table->destroy(work);
  rank_release_signals();
  // A rank that was cut off has not stopped on request.
  if (result == OUTCOME_FAILED && error.code == STATUS_CANCELLED) error.code = STATUS_UNAVAILABLE;
  return call_tell(result == OUTCOME_DONE, &error, call);
}

static bool read_schema(const char *text, serving_schema *schema, status *error) {
  json_t *document = keys_parse(text, "the module's schema", error);
  bool ok = document &&
            bundle_form_read(&schema->inputs, json_object_get(document, "inputs"), error) &&
            bundle_form_read(&schema->outputs, json_object_get(document, "outputs"), error);
  json_decref(document);
  return ok;
}

bool wp_rank_serve(wp_rank *self, const wp_workload *host, const char *schema, wp_call *call) {
  status error = {STATUS_INVALID, "serving needs --serve, and a service"};
  serving_schema forms = {0};
  job *plan = &self->rank.plan;
  bool is_ready = plan->is_served && plan->service_count && read_schema(schema, &forms, &error);
  workload *work = is_ready ? hosted_workload_open(host, plan, &error) : NULL;
  if (!work) return call_tell(false, &error, call);
  outcome result = rank_serve(&self->rank, work, &forms, &error);
  work->table->destroy(work);
  rank_release_signals();
  return call_tell(result == OUTCOME_DONE, &error, call);
}

void wp_rank_free(wp_rank *self) {
  if (!self) return;
  if (self->folder.out) run_folder_release(&self->folder);
  rank_clear(&self->rank);
  arguments_clear(&self->given);
  free(self->job_text);
  free(self->name);
  free(self->address);
  free(self);
}

int wp_rank_report(const wp_call *failure) {
  status error;
  call_heed(false, failure, &error);
  return outcome_end(error.code == STATUS_CANCELLED ? OUTCOME_STOPPED : OUTCOME_FAILED, &error);
}
