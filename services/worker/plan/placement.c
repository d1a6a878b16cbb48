#include "services/worker/plan/placement.h"

#include <math.h>

#include "services/worker/balance.h"

static double stage_cost(const placement_problem *problem, const placement *chosen, int stage) {
  double sum = 0;
  for (size_t i = chosen->first_layers[stage]; i < chosen->first_layers[stage + 1]; i++)
    sum += problem->costs[i];
  return sum;
}

static double stage_bytes(const placement_problem *problem, const placement *chosen, int stage) {
  if (!problem->bytes) return 0;
  return problem->bytes(problem->context, stage, chosen->first_layers[stage],
                        chosen->first_layers[stage + 1]);
}

// Compared in this order. The squares make a move count that relieves one of two heaviest devices.
typedef struct burden {
  double excess_bytes, heaviest, squares;
} burden;

static burden burden_of(const placement_problem *problem, const placement *chosen) {
  double loads[PARTITION_MAX_STAGES] = {0};
  double bytes[PARTITION_MAX_STAGES] = {0};
  for (int stage = 0; stage < chosen->stages; stage++) {
    loads[chosen->device_of[stage]] += stage_cost(problem, chosen, stage);
    bytes[chosen->device_of[stage]] += stage_bytes(problem, chosen, stage);
  }
  burden total = {0};
  for (int device = 0; device < chosen->devices; device++) {
    total.excess_bytes += fmax(bytes[device] - problem->room, 0);
    total.heaviest = fmax(total.heaviest, loads[device]);
    total.squares += loads[device] * loads[device];
  }
  return total;
}

static bool is_lighter(burden a, burden b) {
  if (a.excess_bytes != b.excess_bytes) return a.excess_bytes < b.excess_bytes;
  return a.heaviest != b.heaviest ? a.heaviest < b.heaviest : a.squares < b.squares;
}

// Devices are alike, so they are numbered in the order of their first stages.
static void renumber(placement *chosen) {
  int numbers[PARTITION_MAX_STAGES] = {0};
  int used = 0;
  for (int stage = 0; stage < chosen->stages; stage++) {
    int *number = &numbers[chosen->device_of[stage]];
    if (!*number) *number = ++used;
    chosen->device_of[stage] = *number - 1;
  }
}

// Gives each of the cuts' stages, heaviest first, to the least loaded device that has room.
static void assign_devices(const placement_problem *problem, placement *cuts) {
  double loads[PARTITION_MAX_STAGES] = {0};
  double bytes[PARTITION_MAX_STAGES] = {0};
  bool is_placed[PARTITION_MAX_STAGES] = {0};
  for (int round = 0; round < cuts->stages; round++) {
    int next = -1;
    for (int stage = 0; stage < cuts->stages; stage++) {
      if (is_placed[stage]) continue;
      if (next < 0 || stage_cost(problem, cuts, stage) > stage_cost(problem, cuts, next))
        next = stage;
    }
    int taker = 0;
    burden least = {INFINITY};
    for (int device = 0; device < cuts->devices; device++) {
      double excess = fmax(bytes[device] + stage_bytes(problem, cuts, next) - problem->room, 0);
      burden here = {excess, loads[device], bytes[device]};
      if (!is_lighter(here, least)) continue;
      least = here;
      taker = device;
    }
    is_placed[next] = true;
    cuts->device_of[next] = taker;
    loads[taker] += stage_cost(problem, cuts, next);
    bytes[taker] += stage_bytes(problem, cuts, next);
  }
  renumber(cuts);
}

static bool adopt(const placement_problem *problem, const placement *trial, placement *best) {
  if (!is_lighter(burden_of(problem, trial), burden_of(problem, best))) return false;
  *best = *trial;
  return true;
}

// Moving a run of boundaries together hands a layer from one stage to a distant one.
static bool shift_boundaries(const placement_problem *problem, placement *best) {
  bool has_moved = false;
  for (int from = 1; from < best->stages; from++) {
    for (int to = from; to < best->stages; to++) {
      for (int shift = -1; shift <= 1; shift += 2) {
        placement trial = *best;
        size_t *firsts = trial.first_layers;
        for (int i = from; i <= to; i++) firsts[i] += (size_t)shift;
        if (firsts[from - 1] < firsts[from] && firsts[to] < firsts[to + 1])
          has_moved |= adopt(problem, &trial, best);
      }
    }
  }
  return has_moved;
}

placement placement_find(const placement_problem *problem) {
  placement best = {.stages = problem->stages, .devices = problem->devices};
  balance_cut(problem->costs, problem->layers, (size_t)problem->stages, BALANCE_HEAVIEST,
              best.first_layers);
  assign_devices(problem, &best);
  for (bool has_moved = true; has_moved;) {
    has_moved = shift_boundaries(problem, &best);
    placement trial = best;
    assign_devices(problem, &trial);
    has_moved |= adopt(problem, &trial, &best);
  }
  return best;
}
