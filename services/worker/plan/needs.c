#include "services/worker/plan/needs.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/update/update.h"
#include "services/base/memory.h"
#include "services/base/units.h"
#include "services/worker/job/job_rules.h"

// As the fetcher, the stepper and the links have them.
enum { WEIGHT_SETS = 3, GRADIENT_SETS = 2, MORE_PARCELS = 3 };

static const double SERVICE_PROCESS_BYTES = 100e6;
static const double LEAST_SERVICE_BYTES = 400e6;  // with which it can stream any state
static const double GPU_PROCESS_BYTES = 700e6;    // a context, and the libraries' workspaces

// NCCL gives a pair of GPUs up to 32 channels, each with 10 MiB at one end and 2 MiB at the other.
// A rank that both sends and receives has both.
static const double NCCL_PARTNER_BYTES = 32 * (10 + 2) << 20;
static const double PIECE_BYTES = 16 << 20;  // as links/ has it

typedef struct stash_use {
  size_t alive;  // at once, at most
  size_t made;   // with each version
} stash_use;

static stash_use count_stashes(const job *settings, int64_t delay) {
  schedule plan = job_schedule(settings);
  int64_t window = schedule_window(&plan, schedule_delay(&plan, 0));
  plan.flush_first = plan.flush_every = 0;
  int64_t latest = 2 * window + 2;
  planned_stash stashes[SCHEDULE_MAX_STASHES];
  stash_use use = {.alive = plan.eval_every > 0};
  plan.eval_every = 0;
  for (int64_t version = latest - window; version <= latest; version++) {
    use.made = schedule_stashes(&plan, delay, version, stashes);
    for (size_t i = 0; i < use.made; i++) use.alive += stashes[i].until_version > latest;
  }
  return use;
}

static bool add_component(const profile *model, const model_component *component, job_needs *sum,
                          status *error) {
  update_plan *optimizer = profile_optimizer(model, &component->tensors, error);
  if (!optimizer) return false;
  double elements = (double)component->tensors.elements;
  double gradient = elements * sizeof(float);
  double weights = elements * (double)dtype_size(model->choice.precision);
  double state = gradient + (double)update_moment_elements(optimizer) * sizeof(float);
  update_plan_destroy(optimizer);

  stash_use stashes = count_stashes(model->job, job_delay(model->job, component));
  double pushes = (double)(component->user_count * model->job->replicas);
  // A lone gradient comes with its step, and is read where it lies.
  double held = pushes > 1 ? pushes : job_clips_globally(model->job);
  sum->state += state;
  sum->services_ram +=
      2 * state + (double)(stashes.alive + stashes.made) * weights + held * gradient;
  sum->store += state + (double)stashes.alive * weights;
  sum->model += gradient;
  sum->service_traffic += pushes * (gradient + (double)stashes.made * weights);
  for (int i = 0; i < component->user_count; i++)
    sum->stages[component->users[i]].parameters += elements;
  return true;
}

static double output_bytes(const profile *model, const placement *chosen, int stage) {
  bool sends = stage >= 0 && stage + 1 < chosen->stages;
  return sends ? model->layers[chosen->first_layers[stage + 1] - 1].output_bytes : 0;
}

// A neighbour on the same GPU needs room for one tensor, and one on another needs NCCL's buffers.
static double route_bytes(const profile *model, const placement *chosen, int stage,
                          double gradient) {
  const job *settings = model->job;
  if (settings->transport == JOB_TRANSPORT_GRPC) return 0;
  bool sums = settings->replicas > 1 && !settings->streams && !settings->torch.task;
  double sum = sums ? NCCL_PARTNER_BYTES + fmin(gradient, PIECE_BYTES) : 0;
  for (int link = MAXIMUM(stage - 1, 0); link <= stage && link + 1 < chosen->stages; link++) {
    bool is_shared = chosen->device_of[link] == chosen->device_of[link + 1];
    double room = settings->torch.task ? PIECE_BYTES : output_bytes(model, chosen, link);
    sum += is_shared ? room : NCCL_PARTNER_BYTES;
  }
  return sum;
}

static void add_stage(const profile *model, const placement *chosen, int stage, job_needs *sum) {
  const job *settings = model->job;
  stage_needs *own = &sum->stages[stage];
  schedule plan = job_schedule(settings);
  double sent = output_bytes(model, chosen, stage);
  double parcels = (sent + output_bytes(model, chosen, stage - 1)) *
                   (schedule_slots(&plan, stage) + MORE_PARCELS);
  int sets = model->choice.gpu >= 0 ? schedule_weight_sets(&plan, stage) : WEIGHT_SETS;
  double weights = sets * own->parameters * (double)dtype_size(model->choice.precision);
  double gradient = own->parameters * sizeof(float);
  module_size size = profile_module_size(model, chosen, stage);
  own->ram = model->process_bytes + weights + GRADIENT_SETS * gradient + parcels + size.host_bytes;
  if (model->choice.gpu < 0) {
    own->ram += size.device_bytes;
  } else {
    own->gpu = GPU_PROCESS_BYTES + size.device_bytes + parcels +
               route_bytes(model, chosen, stage, gradient);
    if (!settings->streams) own->gpu += weights + gradient;
  }
  sum->workers_ram += (double)settings->replicas * own->ram;
  bool has_gradient = settings->torch.task != NULL;
  for (int lower = 0; lower <= stage; lower++) has_gradient |= sum->stages[lower].parameters > 0;
  double traffic = (1 + has_gradient) * sent * (double)(settings->step_every * settings->replicas);
  sum->link_traffic += traffic;
  if (sent > 0 && chosen->device_of[stage] != chosen->device_of[stage + 1])
    sum->crossing_traffic += traffic;
}

// One more than are kept, since the oldest goes only when the newest is complete.
static double count_commits(const job *settings) {
  int64_t made = 1 + (settings->steps - 1) / MAXIMUM(settings->commit_every, 1);
  return (double)(1 + MINIMUM(settings->keep_last + settings->keep_best, made));
}

bool needs_reckon(const profile *model, const placement *chosen, job_needs *result, status *error) {
  *result = (job_needs){.services_ram = SERVICE_PROCESS_BYTES};
  model_partition partition;
  profile_partition(model, chosen, &partition);
  bool ok = true;
  for (size_t i = 0; ok && i < partition.count; i++)
    ok = add_component(model, &partition.components[i], result, error);
  model_partition_clear(&partition);
  for (int stage = 0; stage < chosen->stages; stage++) add_stage(model, chosen, stage, result);
  result->store *= count_commits(model->job);
  bool is_adapter = model->job->model.lora.rank && !model->job->model.lora.merge;
  for (size_t i = 0; !is_adapter && i < model->layer_count; i++)
    result->model += model->layers[i].frozen_bytes;
  return ok;
}

double needs_estimate_gpu(const profile *model, int stage, size_t first, size_t end) {
  double parameter_bytes =
      WEIGHT_SETS * (double)dtype_size(model->choice.precision) + sizeof(float);
  int slots = job_module_slots(model->job, stage);
  double sum = 0;
  for (const profile_layer *each = model->layers + first; each < model->layers + end; each++) {
    sum += each->frozen_bytes + parameter_bytes * (double)each->tensors.elements +
           slots * each->activation_bytes;
  }
  return sum;
}

double needs_service_share(const job_needs *needs, const machine_room *room) {
  return room->ram - needs->workers_ram - SERVICE_PROCESS_BYTES;
}

static bool check_ram(double load, const char *whose, const machine_room *room, status *error) {
  return load <= room->ram ||
         status_fail(error, STATUS_EXHAUSTED,
                     "%s needs %s of RAM, and this machine has %s: train less with lora.rank or "
                     "model.freeze, lower micro_batch or model.context, set "
                     "pipeline.recompute=true, or spread the stages over more machines",
                     whose, units_bytes(load).text, units_bytes(room->ram).text);
}

static bool check_gpu(const job *settings, double load, const char *whose, const machine_room *room,
                      status *error) {
  bool is_capped = settings->gpu_memory_gib > 0 && settings->gpu_memory_gib * 0x1p30 <= room->gpu;
  return load <= room->gpu ||
         status_fail(error, STATUS_EXHAUSTED,
                     "%s needs %s on a GPU, %s %s: set model.stream=true or "
                     "pipeline.recompute=true, lower micro_batch or model.context, or train less "
                     "with lora.rank or model.freeze",
                     whose, units_bytes(load).text,
                     is_capped ? "and gpu_memory_gib allows" : "which has",
                     units_bytes(room->gpu).text);
}

static double fullest_gpu(const job *settings, const job_needs *needs, int gpus) {
  double *loads = memory_new(double, (size_t)gpus);
  double most = 0;
  for (int rank = 0; gpus && rank < job_ranks(settings); rank++) {
    double *load = &loads[job_device_of(settings, rank) % gpus];
    *load += needs->stages[rank % settings->stages].gpu;
    most = fmax(most, *load);
  }
  free(loads);
  return most;
}

static bool check_disk(const job *settings, const job_needs *needs, const machine_room *room,
                       status *error) {
  bool spills = needs->services_ram > needs_service_share(needs, room);
  double store = settings->service_count ? 0 : needs->store + (spills ? needs->services_ram : 0);
  return store + needs->model <= room->disk ||
         status_fail(error, STATUS_EXHAUSTED,
                     "the job needs %s on the disk of '%.200s', which has %s free: choose another "
                     "`out`, lower keep_last or keep_best, or train less with lora.rank or "
                     "model.freeze",
                     units_bytes(store + needs->model).text, settings->out,
                     units_bytes(room->disk).text);
}

bool needs_check(const job *settings, const job_needs *needs, const machine_room *room,
                 status *error) {
  double service = settings->service_count ? 0 : fmin(needs->services_ram, LEAST_SERVICE_BYTES);
  return check_ram(needs->workers_ram + service, "the job", room, error) &&
         check_disk(settings, needs, room, error) &&
         check_gpu(settings, fullest_gpu(settings, needs, room->gpus), "the job", room, error);
}

bool needs_check_stage(const job *settings, const stage_needs *needs, const machine_room *room,
                       status *error) {
  return check_ram(needs->ram, "this stage", room, error) &&
         check_gpu(settings, needs->gpu, "this stage", room, error);
}
