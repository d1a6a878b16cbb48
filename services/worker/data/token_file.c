#include "services/worker/data/token_file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include "services/base/files.h"
#include "services/base/memory.h"

#define MAGIC "\x89WPTOKEN"  // which no UTF-8 text begins with

enum { MAGIC_BYTES = sizeof MAGIC - 1, VERSION = 1, BLOCK_WORDS = 1 << 16 };

typedef struct header {
  char magic[MAGIC_BYTES];
  uint64_t version, fingerprint, examples, words, template_bytes, checksum;
} header;

bool token_file_recognize(const buffer *content) {
  return content->size >= MAGIC_BYTES && !memcmp(content->data, MAGIC, MAGIC_BYTES);
}

static bool damaged(const char *how, status *error) {
  return status_fail(error, STATUS_DAMAGED, "it is damaged: %s. Prepare it again", how);
}

static bool check_header(const buffer *content, const token_model *model, status *error) {
  const header *head = content->data;
  if (!token_file_recognize(content) || content->size < sizeof *head) {
    return damaged("it has no header", error);
  }
  if (head->version != VERSION) {
    return status_fail(error, STATUS_UNSUPPORTED,
                       "it is of version %" PRIu64 ", and this program reads %d. Prepare it again",
                       head->version, VERSION);
  }
  size_t size = content->size - sizeof *head;
  if (head->words > size / sizeof(uint32_t) || head->examples > head->words ||
      head->template_bytes != size - head->words * sizeof(uint32_t) ||
      (head->template_bytes && ((const char *)content->data)[content->size - 1])) {
    return damaged("its size is not the one in its header", error);
  }
  if (head->fingerprint == model->fingerprint) return true;
  return status_fail(error, STATUS_INVALID,
                     "it was made with another tokenizer or chat template than the model's. "
                     "Prepare it again for this model");
}

// One pass, in blocks that stay in the cache between the checksum and the rest.
static bool scan(token_file *self, const header *head, uint32_t *largest, status *error) {
  int64_t *starts = self->index->data;
  XXH3_state_t *hash = XXH3_createState();
  XXH3_64bits_reset(hash);
  uint64_t examples = 0;
  uint32_t most = 0;
  for (uint64_t block = 0; block < head->words; block += BLOCK_WORDS) {
    uint64_t end = MINIMUM(block + BLOCK_WORDS, head->words);
    XXH3_64bits_update(hash, self->words + block, (end - block) * sizeof(uint32_t));
    for (uint64_t i = block; i < end; i++) {
      most = MAXIMUM(most, self->words[i] & TOKEN_ID);
      if ((self->words[i] & TOKEN_FIRST) && examples++ < head->examples) {
        starts[examples - 1] = (int64_t)i;
      }
    }
  }
  XXH3_64bits_update(hash, self->words + head->words, head->template_bytes);
  self->checksum = XXH3_64bits_digest(hash);
  XXH3_freeState(hash);
  starts[head->examples] = (int64_t)head->words;
  *largest = most;
  if (self->checksum != head->checksum) return damaged("its checksum does not match", error);
  return (examples == head->examples && starts[0] == 0) ||
         damaged("its examples are not those in its header", error);
}

static bool load(token_file *self, const token_model *model, status *error) {
  if (!check_header(self->content, model, error)) return false;
  const header *head = self->content->data;
  self->index = buffer_create((head->examples + 1) * sizeof(int64_t), error);
  if (!self->index) return false;
  self->words = (const uint32_t *)(head + 1);
  self->starts = self->index->data;
  self->examples = (int64_t)head->examples;
  if (head->template_bytes) self->chat_template = (const char *)(self->words + head->words);
  uint32_t largest;
  if (!scan(self, head, &largest, error)) return false;
  if (largest < model->vocabulary) return true;
  return status_fail(error, STATUS_INVALID,
                     "it has the token %" PRIu32 ", but the model's vocabulary has only %" PRId64,
                     largest, model->vocabulary);
}

bool token_file_open(token_file *self, const char *path, const token_model *model, status *error) {
  *self = (token_file){.content = files_map(path, error)};
  if (!self->content) return false;
  if (load(self, model, error)) return true;
  token_file_close(self);
  return status_wrap(error, "the token file '%s'", path);
}

void token_file_close(token_file *self) {
  buffer_release(self->content);
  buffer_release(self->index);
  json_decref(self->notes);
  *self = (token_file){0};
}

void token_file_read_ahead(const token_file *self, int64_t start, int64_t count) {
  size_t offset = sizeof(header) + (size_t)start * sizeof(uint32_t);
  size_t in_page = offset % (size_t)getpagesize();
  madvise((char *)self->content->data + (offset - in_page),
          in_page + (size_t)count * sizeof(uint32_t), MADV_WILLNEED);
}

typedef struct writer {
  const char *path;
  int descriptor;
  header head;
  XXH3_state_t *hash;
} writer;

static bool append(writer *self, const void *bytes, size_t size, status *error) {
  XXH3_64bits_update(self->hash, bytes, size);
  return files_write_all(self->descriptor, bytes, size, self->path, error);
}

static bool write_words(writer *self, token_source *source, void *context, status *error) {
  uint32_t *words = memory_new(uint32_t, BLOCK_WORDS);
  bool ok = true;
  for (size_t count = 1; ok && count;) {
    ok = source(context, words, BLOCK_WORDS, &count, error) &&
         append(self, words, count * sizeof *words, error);
    for (size_t i = 0; ok && i < count; i++) self->head.examples += (words[i] & TOKEN_FIRST) != 0;
    self->head.words += count;
  }
  free(words);
  return ok;
}

static bool finish(writer *self, const char *chat_template, const char *draft, status *error) {
  header *head = &self->head;
  head->template_bytes = chat_template ? strlen(chat_template) + 1 : 0;
  if (!append(self, chat_template, head->template_bytes, error)) return false;
  head->checksum = XXH3_64bits_digest(self->hash);
  if (pwrite(self->descriptor, head, sizeof *head, 0) != sizeof *head || fsync(self->descriptor) ||
      rename(draft, self->path)) {
    return status_fail_errno(error, "cannot write '%s'", self->path);
  }
  return files_sync_name(self->path, error);
}

bool token_file_write(const char *path, const token_origin *origin, token_source *source,
                      void *context, status *error) {
  char *draft = memory_format("%s.partial", path);
  writer self = {.path = path,
                 .head = {.version = VERSION, .fingerprint = origin->fingerprint},
                 .hash = XXH3_createState()};
  memcpy(self.head.magic, MAGIC, MAGIC_BYTES);
  XXH3_64bits_reset(self.hash);
  self.descriptor = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  bool ok = (self.descriptor >= 0 || status_fail_errno(error, "cannot write '%s'", path)) &&
            files_write_all(self.descriptor, &self.head, sizeof self.head, path, error) &&
            write_words(&self, source, context, error) &&
            finish(&self, origin->chat_template, draft, error);
  if (self.descriptor >= 0) close(self.descriptor);
  if (!ok) unlink(draft);
  XXH3_freeState(self.hash);
  free(draft);
  return ok;
}
