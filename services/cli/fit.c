#include "services/cli/fit.h"

#include <libgen.h>
#include <math.h>
#include <stdlib.h>
#include <sys/statvfs.h>

#include "services/base/log.h"
#include "services/base/machine.h"
#include "services/base/memory.h"
#include "services/base/pool.h"
#include "services/base/units.h"
#include "services/cli/run_folder.h"
#include "services/worker/devices.h"
#include "services/worker/job/job_pipeline.h"
#include "services/worker/job/job_rules.h"
#include "services/worker/plan/profilers.h"

// Where the folder is or will be. A run that goes on has taken its room already.
static double free_disk(const char *out) {
  if (run_folder_exists(out)) return INFINITY;
  char *path = memory_string(out);
  struct statvfs disk = {0};
  for (char *part = path; statvfs(part, &disk) && part[0] && part[1];) part = dirname(part);
  free(path);
  return disk.f_blocks ? (double)disk.f_bavail * (double)disk.f_frsize : INFINITY;
}

// Those that one replica has here: GPUs, or else processors.
static int count_devices(const profile *model, const machine_room *room) {
  int all = model->choice.gpu < 0 ? pool_processors() : room->gpus;
  return (int)MINIMUM(MAXIMUM(all / model->job->replicas, 1), model->job->stages);
}

bool fit_begin(job *plan, profile *model, machine_room *room, status *error) {
  *model =
      (profile){.job = plan, .threads = job_threads(plan, job_devices(plan) * plan->replicas, 1)};
  workload_hardware present = devices_find(plan->device != JOB_DEVICE_CPU);
  if (!device_choose(&present, plan->device, plan->precision, 0, &model->choice, error))
    return false;
  if (model->choice.gpu >= 0 && job_leaves_lag_open(plan)) plan->lag = job_gpu_lag(plan);
  *room = (machine_room){.ram = (double)machine_memory_bytes(),
                         .disk = free_disk(plan->out),
                         .gpu = present.gpus ? (double)devices_gpu_bytes(plan) : INFINITY,
                         .gpus = present.gpus};
  placement *places = &model->present;
  places->stages = (int)plan->stages;
  places->devices = plan->placement ? job_devices(plan) : count_devices(model, room);
  for (int stage = 0; stage < places->stages; stage++)
    places->device_of[stage] = job_device_of(plan, stage) % places->devices;
  return true;
}

static bool reckon(const job *plan, job_needs *needs, machine_room *room, status *error) {
  job settled = *plan;
  profile model;
  bool ok = fit_begin(&settled, &model, room, error) && profile_native(&model, error) &&
            needs_reckon(&model, &model.present, needs, error);
  profile_clear(&model);
  return ok;
}

bool fit_check_rank(const job *plan, int rank, status *error) {
  machine_room room;
  job_needs needs;
  return reckon(plan, &needs, &room, error) &&
         needs_check_stage(plan, &needs.stages[rank % plan->stages], &room, error);
}

bool fit_check(const job *plan, size_t *service_bytes, status *error) {
  machine_room room;
  job_needs needs;
  bool ok = reckon(plan, &needs, &room, error) && needs_check(plan, &needs, &room, error);
  *service_bytes = 0;
  if (!ok || plan->service_count || needs.services_ram <= needs_service_share(&needs, &room))
    return ok;
  *service_bytes = (size_t)needs_service_share(&needs, &room);
  log_line("the service would take %s of RAM and gets %s, so steps may wait for the disk",
           units_bytes(needs.services_ram).text, units_bytes((double)*service_bytes).text);
  return true;
}
