#include "services/cli/export_buffers.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/cli/export_torch.h"

// The newest of this version, or of any if it is NULL; a requested one before an automatic one.
static const PbCommitInfo *find_commit(const PbComponent *component, const uint64_t *version) {
  const PbCommitInfo *found = NULL;
  for (size_t i = 0; i < component->n_commits; i++) {
    const PbCommitInfo *each = component->commits[i];
    if (version && each->version != *version) continue;
    if (!found || found->automatic || !each->automatic) found = each;
  }
  return found;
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
    const PbCommitInfo *commit = find_commit(set->components[i], NULL);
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

static bool add_commit(const export_set *set, uint64_t version, reading *commits,
                       state_list *states, status *error) {
  size_t index = commits->count;
  const char *name = set->components[index]->name;
  client *keeper = set->source->client;
  uint64_t tag = find_commit(set->components[index], &version)->tag;
  if (!reading_add_component(commits, keeper, name, tag, error)) return false;
  ProtobufCBinaryData metadata = commits->parts[index].description->commit_metadata;
  int64_t count = count_buffers(metadata);
  if (count > 0) {
    states->items[index] = (module_bytes){memory_copy(metadata.data, metadata.len), metadata.len};
  }
  return count || fetch_aside(keeper, name, tag, &states->items[index], error);
}

// Optimizers that commit as one do so in turn, and each keeps its commit before until all are done.
static bool choose_version(const export_set *set, uint64_t *version, status *error) {
  *version = UINT64_MAX;
  for (size_t i = 0; i < set->count; i++) {
    const PbCommitInfo *newest = find_commit(set->components[i], NULL);
    if (newest) *version = MINIMUM(*version, newest->version);
  }
  for (size_t i = 0; i < set->count; i++) {
    if (find_commit(set->components[i], version)) continue;
    return status_fail(error, STATUS_NOT_FOUND,
                       "buffers go with the weights of their commit, and '%s' has none of version "
                       "%" PRIu64 " like the others: export it by itself",
                       set->components[i]->name, *version);
  }
  return true;
}

static void report(const PbComponent *component, uint64_t version, const char *path) {
  log_line("wrote the stored tensors and buffers of version %" PRIu64 " to '%s'", version, path);
  if (version == component->version) return;
  log_line("that is the newest commit of '%s', which has since stepped to version %" PRIu64,
           component->name, component->version);
}

bool export_buffers_write(const export_set *set, const export_target *target, status *error) {
  reading commits = {0};
  state_list states = state_list_create(set->count);
  uint64_t version;
  bool ok = choose_version(set, &version, error);
  while (ok && commits.count < set->count) ok = add_commit(set, version, &commits, &states, error);
  ok = ok && export_torch_write(&commits, &states, target, error);
  if (ok) report(set->components[0], version, target->path);
  state_list_clear(&states);
  reading_close(&commits);
  return ok;
}
