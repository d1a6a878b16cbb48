#include "services/worker/records/event_file.h"

#include <dirent.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/files.h"
#include "services/base/memory.h"

// Readers take the files in the order of their names.
#define NAME_START "events.out.tfevents."
#define NAME_END ".weighpoint"
#define FILE_VERSION "brain.Event:2"

// Protobuf keys, from event.proto and summary.proto: the field's number * 8 + its wire type.
enum {
  EVENT_WALL_TIME = 1 * 8 + 1,
  EVENT_STEP = 2 * 8,
  EVENT_FILE_VERSION = 3 * 8 + 2,
  EVENT_SUMMARY = 5 * 8 + 2,
  EVENT_SESSION_LOG = 7 * 8 + 2,
  SUMMARY_VALUE = 1 * 8 + 2,
  VALUE_TAG = 1 * 8 + 2,
  VALUE_SIMPLE = 2 * 8 + 5,
  SESSION_STATUS = 1 * 8,
  SESSION_START = 1,
};

// A record is its length and that one's checksum, then the event and its checksum.
enum { HEAD_BYTES = 12, TAIL_BYTES = 4, STEP_OFFSET = 10, VARINT_BYTES = 10 };

static uint32_t crc_table[256];

static void fill_crc_table(void) {
  for (uint32_t byte = 0; byte < ARRAY_LENGTH(crc_table); byte++) {
    uint32_t crc = byte;
    for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ (crc & 1 ? 0x82f63b78U : 0);
    crc_table[byte] = crc;
  }
}

// CRC-32C, masked as TFRecords have it.
static uint32_t checksum(const void *bytes, size_t size) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_crc_table);
  uint32_t crc = UINT32_MAX;
  for (const uint8_t *byte = bytes; size--; byte++)
    crc = (crc >> 8) ^ crc_table[(crc ^ *byte) & 255];
  crc = ~crc;
  return ((crc >> 15) | (crc << 17)) + 0xa282ead8U;
}

static size_t encode_varint(uint8_t bytes[VARINT_BYTES], uint64_t number) {
  size_t size = 0;
  for (; number >= 0x80; number >>= 7) bytes[size++] = (uint8_t)(number | 0x80);
  bytes[size++] = (uint8_t)number;
  return size;
}

static void put_number(FILE *stream, int key, uint64_t number) {
  uint8_t bytes[VARINT_BYTES];
  fputc(key, stream);
  fwrite(bytes, 1, encode_varint(bytes, number), stream);
}

static void put_bytes(FILE *stream, int key, const void *bytes, size_t size) {
  put_number(stream, key, size);
  fwrite(bytes, 1, size, stream);
}

static void put_checked(FILE *stream, const void *bytes, size_t size) {
  uint32_t crc = checksum(bytes, size);
  fwrite(bytes, 1, size, stream);
  fwrite(&crc, sizeof crc, 1, stream);
}

static void put_event(FILE *records, int64_t step, int key, const void *content, size_t size) {
  memory_text event;
  memory_text_open(&event);
  double now = clock_read(CLOCK_REALTIME);
  fputc(EVENT_WALL_TIME, event.stream);
  fwrite(&now, sizeof now, 1, event.stream);
  put_number(event.stream, EVENT_STEP, (uint64_t)step);
  put_bytes(event.stream, key, content, size);
  char *bytes = memory_text_close(&event);
  put_checked(records, &(uint64_t){event.size}, sizeof(uint64_t));
  put_checked(records, bytes, event.size);
  free(bytes);
}

void event_file_encode(FILE *records, int64_t step, const json_t *scalars) {
  memory_text summary;
  memory_text_open(&summary);
  const char *tag;
  json_t *number;
  json_object_foreach((json_t *)scalars, tag, number) {
    if (!json_is_number(number)) continue;
    float value = (float)json_number_value(number);
    size_t length = strlen(tag);
    size_t tag_bytes = 1 + encode_varint((uint8_t[VARINT_BYTES]){0}, length) + length;
    put_number(summary.stream, SUMMARY_VALUE, tag_bytes + 1 + sizeof value);
    put_bytes(summary.stream, VALUE_TAG, tag, length);
    fputc(VALUE_SIMPLE, summary.stream);
    fwrite(&value, sizeof value, 1, summary.stream);
  }
  char *bytes = memory_text_close(&summary);
  put_event(records, step, EVENT_SUMMARY, bytes, summary.size);
  free(bytes);
}

// The size of the record with which the bytes begin, or 0 if it is torn or damaged.
static size_t read_record(const uint8_t *bytes, size_t left, int64_t *step, bool *has_scalars) {
  uint64_t size = 0;
  if (left < HEAD_BYTES + TAIL_BYTES) return 0;
  memcpy(&size, bytes, sizeof size);
  if (size <= STEP_OFFSET || size > left - HEAD_BYTES - TAIL_BYTES) return 0;
  const uint8_t *event = bytes + HEAD_BYTES;
  uint32_t crcs[] = {checksum(&size, sizeof size), checksum(event, size)};
  if (memcmp(bytes + sizeof size, &crcs[0], TAIL_BYTES) != 0 ||
      memcmp(event + size, &crcs[1], TAIL_BYTES) != 0) {
    return 0;
  }
  uint64_t number = 0;
  size_t at = STEP_OFFSET;
  for (int shift = 0; at < size && shift < 63; shift += 7) {
    number |= (uint64_t)(event[at] & 0x7f) << shift;
    if (event[at++] < 0x80) break;
  }
  *step = (int64_t)number;
  *has_scalars = event[at] == EVENT_SUMMARY;
  return HEAD_BYTES + size + TAIL_BYTES;
}

static bool take(step_file *self, const drafts *fence, const char *name, status *error) {
  char *inner = memory_format(EVENT_FILE_FOLDER "/%s", name);
  *self =
      (step_file){memory_format("%s/%s", fence->out, inner), drafts_take_file(fence, inner, error)};
  free(inner);
  return self->descriptor >= 0;
}

static bool cut(const drafts *fence, const char *name, int64_t last_step, int64_t *found_step,
                status *error) {
  step_file file;
  buffer *content = take(&file, fence, name, error) ? files_map(file.path, error) : NULL;
  size_t kept = 0;
  while (content) {
    int64_t step = 0;
    bool has_scalars = false;
    size_t size =
        read_record((uint8_t *)content->data + kept, content->size - kept, &step, &has_scalars);
    if (!size || step > last_step) break;
    if (has_scalars) *found_step = step;
    kept += size;
  }
  bool ok = content && (!ftruncate(file.descriptor, (off_t)kept) ||
                        status_fail_errno(error, "cannot write '%s'", file.path));
  buffer_release(content);
  step_file_close(&file);
  return ok;
}

static int is_own(const struct dirent *entry) {
  const char *name = entry->d_name;
  if (strncmp(name, NAME_START, strlen(NAME_START)) != 0) return false;
  name += strlen(NAME_START);
  return strspn(name, "0123456789") == 10 && !strcmp(name + 10, NAME_END);
}

// *number is that of the newest, or 0.
static bool cut_all(const drafts *fence, int64_t last_step, int64_t *found_step, int64_t *number,
                    status *error) {
  char *folder = memory_format("%s/" EVENT_FILE_FOLDER, fence->out);
  char *draft = memory_format("%s/" EVENT_FILE_FOLDER, fence->folder);
  struct dirent **entries = NULL;
  bool ok = files_make_folder(folder, error) && files_make_folder(draft, error);
  int count = ok ? scandir(folder, &entries, is_own, alphasort) : 0;
  if (count < 0) ok = status_fail_errno(error, "cannot read '%s'", folder);
  *number = count > 0 ? strtoll(entries[count - 1]->d_name + strlen(NAME_START), NULL, 10) : 0;
  for (int i = count - 1; i >= 0; i--) {
    ok = ok && (*found_step || cut(fence, entries[i]->d_name, last_step, found_step, error));
    free(entries[i]);
  }
  free((void *)entries);
  free(draft);
  free(folder);
  return ok;
}

bool event_file_open(step_file *self, const drafts *fence, int64_t last_step, int64_t *found_step,
                     status *error) {
  *self = (step_file){0};
  *found_step = 0;
  int64_t newest;
  if (!cut_all(fence, last_step, found_step, &newest, error)) return false;
  int64_t now = time(NULL);
  char *name = memory_format(NAME_START "%010" PRId64 NAME_END, MAXIMUM(now, newest + 1));
  memory_text start;
  memory_text_open(&start);
  put_event(start.stream, 0, EVENT_FILE_VERSION, FILE_VERSION, strlen(FILE_VERSION));
  put_event(start.stream, *found_step + 1, EVENT_SESSION_LOG,
            (uint8_t[]){SESSION_STATUS, SESSION_START}, 2);
  char *bytes = memory_text_close(&start);
  bool ok = take(self, fence, name, error) &&
            files_write_all(self->descriptor, bytes, start.size, self->path, error);
  free(bytes);
  free(name);
  return ok;
}
