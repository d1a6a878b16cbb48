#include "services/cli/export_buffers.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/export_torch.h"

// The one that a resume would take, or NULL. Only a requested commit has metadata.
static const PbCommitInfo *newest_commit(const PbComponent *component) {
  for (size_t i = component->n_commits; i-- > 0;) {
    if (!component->commits[i]->automatic) return component->commits[i];
  }
  return component->n_commits ? component->commits[component->n_commits - 1] : NULL;
}

// -1 if the metadata does not begin with a safetensors file.
static int64_t count_buffers(ProtobufCBinaryData metadata) {
  safetensors file;
  if (!safetensors_parse(&file, (buffer){metadata.data, metadata.len}, &(status){0})) return -1;
  int64_t count = (int64_t)file.tensors.count;
  safetensors_close(&file);
  return count;
}

bool export_buffers_exist(const export_set *set) {
  for (size_t i = 0; i < set->count; i++) {
    const PbCommitInfo *commit = newest_commit(set->components[i]);
    if (commit && count_buffers(commit->metadata) >= 0) return true;
  }
  return false;
}

static bool fetch_aside(client *keeper, const char *name, uint64_t tag, module_bytes *result,
                        status *error) {
  char *side = memory_format("%s.buffers", name);
  reading commit = {0};
  layout tensors = {0};
  bool ok = reading_add_component(&commit, keeper, side, tag, error) &&
            reading_add_tensors(&commit, 0, &tensors, error);
  if (ok) {
    size_t size = (size_t)tensors.elements * sizeof(float);
    *result = (module_bytes){memory_new(char, size), size};
    ok = reading_receive(&commit, 0, (struct iovec){result->data, size}, error);
  }
  layout_clear(&tensors);
  reading_close(&commit);
  free(side);
  return ok;
}

static bool add_commit(const export_set *set, reading *commits, state_list *states, status *error) {
  size_t index = commits->count;
  const char *name = set->components[index]->name;
  client *keeper = set->source->client;
  uint64_t tag = newest_commit(set->components[index])->tag;
  if (!reading_add_component(commits, keeper, name, tag, error)) return false;
  ProtobufCBinaryData metadata = commits->parts[index].description->commit_metadata;
  int64_t count = count_buffers(metadata);
  if (count > 0) {
    states->items[index] = (module_bytes){memory_copy(metadata.data, metadata.len), metadata.len};
  }
  return count || fetch_aside(keeper, name, tag, &states->items[index], error);
}

static bool check_versions(const export_set *set, status *error) {
  const PbCommitInfo *first = newest_commit(set->components[0]);
  for (size_t i = 0; i < set->count; i++) {
    const PbCommitInfo *other = newest_commit(set->components[i]);
    if (other && other->version == first->version) continue;
    return status_fail(error, STATUS_CONFLICT,
                       "buffers go with the weights of their commit, and the newest commits of "
                       "'%s' and '%s' are not of one version",
                       set->components[0]->name, set->components[i]->name);
  }
  return true;
}

static void report(const PbComponent *component, const char *path) {
  uint64_t version = newest_commit(component)->version;
  log_line("wrote the parameters and buffers of version %" PRIu64 " to '%s'", version, path);
  if (version == component->version) return;
  log_line("that is the newest commit of '%s', which has since stepped to version %" PRIu64,
           component->name, component->version);
}

bool export_buffers_write(const export_set *set, const export_target *target, status *error) {
  reading commits = {0};
  state_list states = state_list_create(set->count);
  bool ok = check_versions(set, error);
  while (ok && commits.count < set->count) ok = add_commit(set, &commits, &states, error);
  ok = ok && export_torch_write(&commits, &states, target, error);
  if (ok) report(set->components[0], target->path);
  state_list_clear(&states);
  reading_close(&commits);
  return ok;
}
