#include "services/parameter/load.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/parameter/arrival.h"
#include "services/parameter/download.h"

enum { RETRY_MICROSECONDS = 250000, TELL_SECONDS = 60 };

typedef struct load {
  peer_group *group;
  arrival destination;
  uint64_t least_version;
  uint64_t best_version;  // of the peers that have not failed, by the survey
  size_t best_count;
  bool is_done;
} load;

static const PbSurveyResponse__Entry *find_entry(const peer *each, const char *name) {
  for (size_t i = 0; each->survey && i < each->survey->n_entries; i++) {
    if (!strcmp(each->survey->entries[i]->component, name)) return each->survey->entries[i];
  }
  return NULL;
}

static bool find_own_version(catalog *components, const char *name, uint64_t *version) {
  status absent;
  component *own = catalog_find(components, name, &absent);
  bool exists = own && component_version(own, version);
  component_release(own);
  return exists;
}

static bool check_version(const load *self, uint64_t version, status *error) {
  return version >= self->least_version ||
         status_fail(error, STATUS_CONFLICT,
                     "it has version %" PRIu64 ", which is older than %" PRIu64, version,
                     self->least_version);
}

// Fails the peers that cannot be donors, and says whether any is left.
static bool rank_peers(load *self) {
  self->best_version = self->best_count = 0;
  for (peer *each = self->group->peers; each < self->group->peers + self->group->count; each++) {
    if (each->failure.code) continue;
    const PbSurveyResponse__Entry *entry = find_entry(each, self->destination.name);
    if (!entry) status_set(&each->failure, STATUS_NOT_FOUND, "it has no such component");
    if (!entry || !check_version(self, entry->version, &each->failure)) continue;
    if (entry->version > self->best_version) self->best_count = 0;
    self->best_version = MAXIMUM(self->best_version, entry->version);
    self->best_count += entry->version == self->best_version;
  }
  return self->best_count > 0;
}

static uint64_t offered_version(const peer *donor) {
  return donor->manifest->present->info->version;
}

static bool open_if_best(peer *each, void *context, status *error) {
  const load *self = context;
  const char *name = self->destination.name;
  return find_entry(each, name)->version != self->best_version ||
         (download_open(each, name, self->best_count > 1, error) &&
          check_version(self, offered_version(each), error));
}

// The donor whose manifest counts, or NULL. Calls stay open only to those that have its bytes.
static peer *choose_leader(const peer_group *group) {
  peer *leader = NULL;
  for (peer *each = group->peers; each < group->peers + group->count; each++) {
    if (each->call && (!leader || offered_version(each) > offered_version(leader))) leader = each;
  }
  for (peer *each = group->peers; leader && each < group->peers + group->count; each++) {
    if (each->digest != leader->digest) peer_end_call(each);
  }
  return leader;
}

// Parts are in memory one at a time. The present state is the last, and only it is shared out.
static bool fetch_parts(load *self, const peer *leader, const PbManifest *manifest, status *error) {
  bool ok = true;
  bool has_come = true;
  for (size_t i = 0; ok && has_come && i <= manifest->n_earlier; i++) {
    bool is_present = i == manifest->n_earlier;
    cargo part = {0};
    ok = cargo_allocate(&part, manifest, is_present ? 0 : i + 1,
                        &self->destination.components->shared.room, error) &&
         download_fill(self->group, is_present ? NULL : leader, &part, &has_come, error);
    if (ok && has_come && is_present) {
      for (size_t j = 0; j < self->group->count; j++) peer_end_call(&self->group->peers[j]);
      ok = self->is_done =
          arrival_complete(&self->destination, &part, manifest->present->info, error);
    } else if (ok && has_come) {
      ok = arrival_add_commit(&self->destination, &part.content, manifest->earlier[i]->info, error);
    }
    cargo_clear(&part);
  }
  return ok;
}

static void report_success(const load *self, uint64_t version) {
  memory_text list;
  FILE *stream = memory_text_open(&list);
  const peer_group *group = self->group;
  for (const peer *each = group->peers; each < group->peers + group->count; each++) {
    if (!each->bytes) continue;
    fprintf(stream, "%s%s (%.3g MB)", ftell(stream) ? ", " : "", each->address,
            (double)each->bytes / 1e6);
  }
  char *donors = memory_text_close(&list);
  char *others = peers_explain(group);
  log_line("loaded '%s' at version %" PRIu64 " from %s%s%s", self->destination.name, version,
           donors, *others ? "; " : "", others);
  free(others);
  free(donors);
}

// So that the replica goes on following, now this service.
static void note_heritage(const load *self, const PbOrigin *copied) {
  const char *name = self->destination.name;
  status error;
  if (!lineage_inherit(&self->group->shared->lineage, name, origin_from_message(copied), &error)) {
    log_warning("the replica that gave '%s' will not follow it: %s", name, error.message);
  }
}

// One try with the most advanced peers. Unless it fails or is done, one of them has failed.
static bool attempt(load *self, status *error) {
  peer_group *group = self->group;
  for (size_t i = 0; i < group->count; i++) group->peers[i].bytes = 0;
  if (!peers_run(group, open_if_best, self, error)) return false;
  peer *leader = choose_leader(group);
  if (!leader) return true;
  PbManifest *manifest = leader->manifest;  // outlives the leader, whom the others can replace
  leader->manifest = NULL;
  if (manifest->copied) arrival_skip_generations(group->shared, manifest->generation);
  bool ok = fetch_parts(self, leader, manifest, error);
  if (self->is_done && manifest->copied) note_heritage(self, manifest->copied);
  if (self->is_done) report_success(self, manifest->present->info->version);
  pb_manifest__free_unpacked(manifest, NULL);
  arrival_clear(&self->destination);
  for (size_t i = 0; i < group->count; i++) peer_end_call(&group->peers[i]);
  return ok;
}

static bool refuse_no_donor(const peer_group *group, status *error) {
  bool has_older = false;
  for (size_t i = 0; i < group->count; i++) {
    has_older |= group->peers[i].failure.code == STATUS_CONFLICT;
  }
  char *reasons = peers_explain(group);
  status_set(error, has_older ? STATUS_CONFLICT : STATUS_NOT_FOUND, "there is no donor: %s",
             reasons);
  free(reasons);
  return false;
}

static bool run(load *self, status *error) {
  while (!self->is_done) {
    if (!rank_peers(self)) return refuse_no_donor(self->group, error);
    if (!attempt(self, error)) return false;
  }
  return true;
}

bool load_component(catalog *components, const PbLoadFromPeersRequest *request,
                    const waiter *caller, status *error) {
  const char *name = request->component;
  if (!layout_check_name("component", name, error)) return false;
  if (!(request->stall_seconds >= 0 && isfinite(request->stall_seconds))) {
    return status_fail(error, STATUS_INVALID, "stall_seconds must be a positive number, not %g",
                       request->stall_seconds);
  }
  peer_group group = {&components->shared, caller, request->stall_seconds};
  load self = {&group, {components, name, request->allow_older, caller}};
  if (!request->allow_older) find_own_version(components, name, &self.least_version);
  bool ok =
      peers_survey(&group, request->peers, request->n_peers, name, error) && run(&self, error);
  peers_clear(&group);
  return ok;
}

static bool is_behind(catalog *components, const PbSurveyResponse__Entry *offered) {
  uint64_t own;
  return !find_own_version(components, offered->component, &own) || own < offered->version;
}

// A peer that was down or stalled is not asked again.
static bool catch_up(catalog *components, peer_group *group, const PbSurveyResponse__Entry *offered,
                     bool needs_all, status *error) {
  load self = {group, {components, offered->component}};
  if (find_own_version(components, offered->component, &self.least_version)) self.least_version++;
  if (needs_all) self.least_version = offered->version;
  if (!run(&self, error)) {
    status_add_context(error, "cannot load '%s'", offered->component);
    if (needs_all || group->is_cancelled) return false;
    log_warning("%s", error->message);
  }
  for (peer *each = group->peers; each < group->peers + group->count; each++) {
    status_code code = each->failure.code;
    bool is_gone = !each->survey || code == STATUS_UNAVAILABLE || code == STATUS_DEADLINE;
    if (!is_gone) each->failure.code = STATUS_OK;
  }
  return true;
}

// The entry of the first of the peers that are furthest with a component.
static const PbSurveyResponse__Entry *find_best_entry(const peer_group *group, const char *name) {
  const PbSurveyResponse__Entry *best = NULL;
  for (size_t i = 0; i < group->count; i++) {
    const PbSurveyResponse__Entry *entry = find_entry(&group->peers[i], name);
    if (entry && (!best || entry->version > best->version)) best = entry;
  }
  return best;
}

// Peers that are down may come later, but credentials that they refuse will stay wrong.
static bool report_no_load(const peer_group *group, status *error) {
  bool has_answer = false;
  bool is_refused = false;
  for (const peer *each = group->peers; each < group->peers + group->count; each++) {
    has_answer |= !each->failure.code;
    is_refused |=
        each->failure.code == STATUS_UNAUTHENTICATED || each->failure.code == STATUS_DENIED;
  }
  char *reasons = peers_explain(group);
  status_set(error, STATUS_UNAUTHENTICATED, "%s%s%s",
             has_answer ? "no peer has anything newer" : "no peer can be asked",
             *reasons ? "; " : "", reasons);
  log_level level = *reasons ? LOG_WARNING : LOG_INFO;
  free(reasons);
  if (is_refused && !has_answer) return false;
  log_at(level, "%s", error->message);
  return true;
}

static bool check_answers(const peer_group *group, status *error) {
  char *reasons = peers_explain(group);
  bool is_clean = !*reasons || status_fail(error, STATUS_UNAVAILABLE, "%s", reasons);
  free(reasons);
  return is_clean;
}

static bool await_answers(peer_group *group, const load_sources *sources, status *error) {
  for (double told_at = -INFINITY;; usleep(RETRY_MICROSECONDS)) {
    if (!peers_survey(group, sources->peers, sources->count, "", error)) return false;
    if (!sources->needs_all || check_answers(group, error)) return true;
    if (clock_seconds() - told_at >= TELL_SECONDS) {
      log_warning("this store is new, and waits for what its replicas have: %s", error->message);
      told_at = clock_seconds();
    }
    if (sources->caller && sources->caller->has_left(sources->caller->context)) return false;
    peers_clear(group);
    *group = (peer_group){group->shared, group->caller};
  }
}

bool load_all(catalog *components, const load_sources *sources, status *error) {
  peer_group group = {&components->shared, sources->caller};
  bool ok = await_answers(&group, sources, error);
  bool was_behind = false;
  for (size_t i = 0; ok && i < group.count; i++) {
    const PbSurveyResponse *survey = group.peers[i].survey;
    for (size_t j = 0; ok && survey && j < survey->n_entries; j++) {
      const PbSurveyResponse__Entry *entry = survey->entries[j];
      if (entry != find_best_entry(&group, entry->component)) continue;
      if (!is_behind(components, entry)) continue;
      was_behind = true;
      ok = catch_up(components, &group, entry, sources->needs_all, error);
    }
  }
  if (ok && !was_behind) ok = report_no_load(&group, error);
  peers_clear(&group);
  return ok;
}
