#include "services/cli/demo.h"

#include <glob.h>
#include <string.h>

#include "kernels/update/update.h"
#include "services/base/files.h"
#include "services/cli/installation.h"
#include "services/cli/run_folder.h"
#include "services/worker/job/job_document.h"
#include "services/worker/job/job_tuning.h"

enum { STEPS = 1300, WARMUP_STEPS = 200 };

// Paths among the sources. The last ones supply the held-out tenth.
static const char *const text_patterns[] = {"README.md",           "docs/*.md",
                                            "kernels/*/*.[ch]",    "storage/*.[ch]",
                                            "services/*/*/*.[ch]", "services/*/*.[ch]"};

static char *escape_for_glob(const char *path) {
  char *escaped = memory_new(char, 2 * strlen(path) + 1);
  for (char *end = escaped; *path; *end++ = *path++) {
    if (strchr("\\*?[", *path)) *end++ = '\\';
  }
  return escaped;
}

static buffer *join_files(char *const *paths, size_t count, status *error) {
  buffer **files = memory_new(buffer *, count);
  size_t mapped = 0;
  size_t size = 0;
  for (; mapped < count && (files[mapped] = files_map(paths[mapped], error)); mapped++) {
    size += files[mapped]->size;
  }
  buffer *joined = mapped == count ? buffer_create(size, error) : NULL;
  for (size_t i = 0, offset = 0; i < mapped; i++) {
    if (joined) memcpy((char *)joined->data + offset, files[i]->data, files[i]->size);
    offset += files[i]->size;
    buffer_release(files[i]);
  }
  free((void *)files);
  return joined;
}

static char *find_sources(void) {
  const char *given = getenv("WEIGHPOINT_HOME");
  return given && *given ? memory_string(given) : installation_find("share/weighpoint");
}

static buffer *gather_text(status *error) {
  char *home = find_sources();
  glob_t found = {0};
  for (size_t i = 0; home && i < ARRAY_LENGTH(text_patterns); i++) {
    char *folder = escape_for_glob(home);
    char *pattern = memory_format("%s/%s", folder, text_patterns[i]);
    glob(pattern, i ? GLOB_APPEND : 0, NULL, &found);
    free(pattern);
    free(folder);
  }
  buffer *text = found.gl_pathc ? join_files(found.gl_pathv, found.gl_pathc, error) : NULL;
  if (!found.gl_pathc) {
    status_set(error, STATUS_INVALID,
               "give a text with data.text=FILE; the built-in one needs $WEIGHPOINT_HOME to name "
               "Weighpoint's sources, as ./run does");
  }
  globfree(&found);
  free(home);
  return text;
}

static bool has_type(const json_t *given, const char *name, const char *type) {
  const json_t *value = keys_lookup(given, name);
  return !value || (json_is_string(value) && !strcmp(json_string_value(value), type));
}

// Leaves a section that is not a mapping for job_read to refuse.
static bool lacks(const json_t *given, const char *name) {
  const json_t *section = json_object_getn(given, name, strcspn(name, "."));
  return !keys_lookup(given, name) &&
         (!section || json_is_null(section) || json_is_object(section));
}

// The warm-up follows the schedule's length and not `steps`, so that it stays as it was when
// `steps` changes with total_steps pinned.
static void add_schedule(overrides *settings, const json_t *given) {
  if (lacks(given, "lr_schedule.type")) {
    overrides_add(settings, "lr_schedule.type=cosine");
  } else if (!update_schedule_has_end(keys_lookup(given, "lr_schedule"))) {
    return;
  }
  const json_t *total = keys_lookup(given, "lr_schedule.total_steps");
  if (!total) total = keys_lookup(given, "steps");
  double fifth = (total ? json_number_value(total) : STEPS) / 5;
  if (lacks(given, "lr_schedule.warmup_steps")) {
    overrides_add(settings, "lr_schedule.warmup_steps=%d",
                  (int)MAXIMUM(MINIMUM(fifth, WARMUP_STEPS), 0));
  }
}

// The model and the batch are the keys' defaults, which give way to model.path by themselves.
static void add_training(overrides *settings, const json_t *given) {
  if (lacks(given, "steps")) overrides_add(settings, "steps=%d", STEPS);
  if (lacks(given, "clip_norm")) overrides_add(settings, "clip_norm=1");
  if (has_type(given, "optimizer.type", "adamw")) {
    if (lacks(given, "optimizer.lr")) overrides_add(settings, "optimizer.lr=2e-3");
    if (lacks(given, "optimizer.betas")) overrides_add(settings, "optimizer.betas=[0.9,0.99]");
  }
  add_schedule(settings, given);
}

static bool add_text(overrides *settings, const char *out, buffer **text, status *error) {
  char *path = memory_format("%s/" RUN_FOLDER_TEXT, out);
  overrides_add(settings, "data.text=%s", path);
  bool ok = files_exist(path) || (*text = gather_text(error));
  free(path);
  return ok;
}

// Each text has a run of its own, named after its file.
static char *default_out(const json_t *given) {
  const char *path = json_string_value(keys_lookup(given, "data.text"));
  const char *file = path ? basename(path) : "";
  int stem = (int)strcspn(file, ".");
  return stem ? memory_format("runs/%.*s", stem, file) : memory_string("runs/demo");
}

bool demo_complete(overrides *settings, buffer **text, status *error) {
  json_t *given = job_document_read(NULL, settings->words, settings->count, error);
  if (!given) return false;
  if (keys_lookup(given, "model.task")) {  // the built-in job's settings are for its own model
    json_decref(given);
    return true;
  }
  const char *given_out = json_string_value(keys_lookup(given, "out"));
  char *out = given_out ? memory_string(given_out) : default_out(given);
  if (!given_out) overrides_add(settings, "out=%s", out);
  bool tunes = job_is_fine_tuning(given);
  if (!tunes) add_training(settings, given);
  bool ok = tunes || !lacks(given, "data.text") || add_text(settings, out, text, error);
  free(out);
  json_decref(given);
  return ok;
}
