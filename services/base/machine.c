#include "services/base/machine.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/memory.h"

// Reads up to two numbers from FOLDER/NAME; those that are not there stay 0.
static void read_numbers(const char *folder, const char *name, double numbers[2]) {
  char *path = memory_format("%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  free(path);
  if (!file) return;
  char line[64];
  if (fgets(line, sizeof line, file)) {
    char *rest;
    numbers[0] = strtod(line, &rest);
    numbers[1] = strtod(rest, NULL);
  }
  fclose(file);
}

// In processors, from the files of cgroup v2 or v1.
static double folder_quota(const char *folder) {
  double limit[2] = {0}, period[2] = {0};
  read_numbers(folder, "cpu.max", limit);
  if (limit[0] > 0 && limit[1] > 0) return limit[0] / limit[1];
  read_numbers(folder, "cpu.cfs_quota_us", limit);
  read_numbers(folder, "cpu.cfs_period_us", period);
  return limit[0] > 0 && period[0] > 0 ? limit[0] / period[0] : INFINITY;
}

static double folder_memory(const char *folder) {
  static const char *const names[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
  double least = INFINITY;
  for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
    double limit[2] = {0};
    read_numbers(folder, names[i], limit);
    if (limit[0] > 0) least = fmin(least, limit[0]);
  }
  return least;
}

typedef double limit_reader(const char *folder);

// The least limit of a cgroup and those above it. `controller` is "" for cgroup v2.
static double inherited_limit(const char *controller, const char *group, limit_reader *read_limit) {
  char *folder = memory_format("/sys/fs/cgroup/%s%s/", controller, group);
  const char *below_mount = folder + strlen(folder) - strlen(group) - 1;
  double limit = INFINITY;
  for (char *slash; (slash = strrchr(below_mount, '/'));) {
    *slash = '\0';
    limit = fmin(limit, read_limit(folder));
  }
  free(folder);
  return limit;
}

static bool names_controller(const char *line, const char *group, const char *controller) {
  size_t length = strlen(controller);
  for (const char *at = line + 1; (at = strstr(at, controller)) && at < group; at++) {
    if (strchr(":,", at[-1]) && strchr(":,", at[length])) return true;
  }
  return false;
}

static double cgroup_limit(const char *controller, limit_reader *read_limit) {
  FILE *file = fopen("/proc/self/cgroup", "re");
  if (!file) return INFINITY;
  double limit = INFINITY;
  char line[1024];  // ID:CONTROLLERS:PATH
  while (fgets(line, sizeof line, file)) {
    char *newline = strchr(line, '\n');
    if (newline) *newline = '\0';
    const char *group = strchr(line, '/');
    if (!group) continue;
    if (!strncmp(line, "0::", 3)) {
      limit = fmin(limit, inherited_limit("", group, read_limit));
    } else if (names_controller(line, group, controller)) {
      limit = fmin(limit, inherited_limit(controller, group, read_limit));
    }
  }
  fclose(file);
  return limit;
}

double machine_processor_quota(void) { return cgroup_limit("cpu", folder_quota); }

size_t machine_memory_bytes(void) {
  double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
  const char *text = getenv("WEIGHPOINT_MEMORY_LIMIT");  // sandboxes may hide the cgroup
  double stated = text ? strtod(text, NULL) : 0;
  if (stated > 0) installed = fmin(installed, stated);
  return (size_t)fmin(installed, cgroup_limit("memory", folder_memory));
}
