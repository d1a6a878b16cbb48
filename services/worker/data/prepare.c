#include "services/worker/data/prepare.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/worker/data/cache.h"
#include "services/worker/data/helper.h"

enum {
  RULES_VERSION = 1,  // rises whenever weighpoint_prepare comes to give other tokens for a file
  HASH_BLOCK_BYTES = 1 << 24,
};

const char *const prepare_formats[] = {"auto", "text", "json", "csv", "bytes", NULL};

// One file on its way through the helper.
typedef struct preparation {
  const char *path;
  const prepare_options *options;
  token_model model;
  json_t *request;
  uint64_t content_hash;
  char *notes_path;  // beside the cache's entry

  helper *python;
  struct {
    uint32_t count, flags;
  } run;           // what is left of the one that is being read; see weighpoint_prepare/runs.py
  json_t *answer;  // which follows the last run
  token_origin origin;
} preparation;

// Chains a file's bytes to *hash, with only a block of them in memory.
static bool hash_file(const char *path, uint64_t *hash, status *error) {
  buffer *content = files_map(path, error);
  if (!content) return false;
  for (size_t done = 0; done < content->size; done += HASH_BLOCK_BYTES) {
    size_t size = MINIMUM(content->size - done, HASH_BLOCK_BYTES);
    *hash = XXH3_64bits_withSeed((char *)content->data + done, size, *hash);
    madvise((char *)content->data + done, size, MADV_DONTNEED);
  }
  buffer_release(content);
  return true;
}

static bool hash_model_file(const char *folder, const char *name, uint64_t *hash, status *error) {
  char *path = memory_format("%s/%s", folder, name);
  bool ok = !files_exist(path) || hash_file(path, hash, error);
  free(path);
  return ok;
}

static bool take_fingerprint(const char *folder, uint64_t *fingerprint, status *error) {
  static const char *const names[] = {"tokenizer.json", "tokenizer_config.json",
                                      "special_tokens_map.json", "chat_template.jinja"};
  for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
    if (!hash_model_file(folder, names[i], fingerprint, error)) return false;
  }
  return true;
}

// All that decides the tokens. Of the file's name that is the ending, which tells its format, and
// of the model's config.json the end-of-text token.
static char *find_entry(const preparation *self, status *error) {
  uint64_t model = self->model.fingerprint;
  if (!hash_model_file(self->options->model_folder, "config.json", &model, error)) return NULL;
  char *settings = json_dumps(self->request, JSON_SORT_KEYS);
  char *description =
      memory_format("%d %" PRIx64 " %" PRIx64 " %s %s", RULES_VERSION, self->content_hash, model,
                    strchrnul(basename(self->path), '.'), settings);
  char *entry = cache_path(description, ".tokens", error);
  free(description);
  free(settings);
  return entry;
}

static bool save_notes(const preparation *self, status *error) {
  char *text = json_dumps(json_object_get(self->answer, "notes"), 0);
  bool ok = files_replace(self->notes_path, text, strlen(text), error);
  free(text);
  return ok;
}

// Nothing is kept of a file that was still being written.
static bool conclude(preparation *self, status *error) {
  self->answer = helper_receive(self->python, error);
  if (!self->answer) return status_wrap(error, "'%s'", self->path);
  if (!save_notes(self, error)) return false;
  self->origin.chat_template = json_string_value(json_object_get(self->answer, "template"));
  uint64_t hash = 0;
  return hash_file(self->path, &hash, error) &&
         (hash == self->content_hash ||
          status_fail(error, STATUS_CONFLICT, "'%s' changed while it was read", self->path));
}

static bool receive_words(void *context, uint32_t *words, size_t room, size_t *count,
                          status *error) {
  preparation *self = context;
  for (*count = 0; *count < room && !self->answer;) {
    if (!self->run.count && !helper_read(self->python, &self->run, sizeof self->run, error)) {
      return false;
    }
    if (!self->run.count) return conclude(self, error);
    uint32_t *part = words + *count;
    uint32_t size = (uint32_t)MINIMUM(room - *count, self->run.count);
    if (!helper_read(self->python, part, size * sizeof *part, error)) return false;
    for (uint32_t i = 0; i < size; i++) {
      part[i] |= self->run.flags;
      self->run.flags &= ~TOKEN_FIRST;
    }
    self->run.count -= size;
    *count += size;
  }
  return true;
}

static bool tokenize(preparation *self, const char *entry, status *error) {
  log_line("tokenizing %s (once)", self->path);
  self->python = helper_start(error);
  if (!self->python) return false;
  json_t *loaded = helper_call(
      self->python, json_pack("{ssss}", "call", "load", "folder", self->options->model_folder),
      error);
  json_object_set_new(self->request, "path", json_string(self->path));
  self->origin.fingerprint = self->model.fingerprint;
  bool ok = loaded && helper_send(self->python, json_incref(self->request), error) &&
            token_file_write(entry, &self->origin, receive_words, self, error);
  json_decref(loaded);
  json_decref(self->answer);
  helper_stop(self->python);
  return ok;
}

static bool open_with_notes(const preparation *self, const char *entry, token_file *tokens,
                            status *error) {
  if (!token_file_open(tokens, entry, &self->model, error)) return false;
  tokens->notes = json_load_file(self->notes_path, 0, NULL);
  if (tokens->notes) return true;
  token_file_close(tokens);
  return status_fail(error, STATUS_DAMAGED, "cannot read '%s'", self->notes_path);
}

// A damaged entry is made again.
static bool open_entry(preparation *self, const char *entry, token_file *tokens, status *error) {
  if (open_with_notes(self, entry, tokens, error)) return true;
  int lock = cache_lock(entry, error);
  if (lock < 0) return false;
  bool ok = open_with_notes(self, entry, tokens, error) ||
            (tokenize(self, entry, error) && open_with_notes(self, entry, tokens, error));
  close(lock);
  return ok;
}

static bool open_raw(preparation *self, token_file *tokens, status *error) {
  const prepare_options *with = self->options;
  self->request =
      json_pack("{ss ss ss sb s{ss* ss* ss* ss*}}", "call", "tokenize", "format",
                prepare_formats[with->format], "encoding", with->encoding, "control_tokens",
                with->control_tokens, "columns", "text", with->text, "messages", with->messages,
                "prompt", with->prompt, "completion", with->completion);
  char *entry = hash_file(self->path, &self->content_hash, error) ? find_entry(self, error) : NULL;
  self->notes_path = entry ? memory_format("%s.notes", entry) : NULL;
  bool ok = entry && open_entry(self, entry, tokens, error);
  free(self->notes_path);
  free(entry);
  json_decref(self->request);
  return ok;
}

bool prepare_tokens(const char *path, const prepare_options *options, token_file *tokens,
                    status *error) {
  buffer *content = files_map(path, error);
  if (!content) return false;
  bool is_prepared = token_file_recognize(content);
  buffer_release(content);
  preparation self = {.path = path, .options = options, .model.vocabulary = options->vocabulary};
  if (!take_fingerprint(options->model_folder, &self.model.fingerprint, error)) return false;
  return is_prepared ? token_file_open(tokens, path, &self.model, error)
                     : open_raw(&self, tokens, error);
}
