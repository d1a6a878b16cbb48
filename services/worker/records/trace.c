#include "services/worker/records/trace.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/thread.h"

static const double WRITE_EVERY_SECONDS = 1;
static const double SHORTEST_WAIT_SECONDS = 10e-6;

enum { EARLIER_STARTS_KEPT = 1, RECORDS_A_WRITE = 512 };
_Static_assert(TRACE_CAPACITY % RECORDS_A_WRITE == 0, "a write never wraps round the ring");

struct trace {
  int64_t epoch_ns;  // the calendar's time when the monotonic clock was at 0
  char name[48];

  // The writing thread's.
  char *folder, *path, *heading;
  int descriptor;
  int64_t written;
  pthread_t thread;
  bool has_thread;

  pthread_mutex_t lock;  // for the rest
  pthread_cond_t closing;
  bool is_closing;
  int64_t count;
  trace_record ring[TRACE_CAPACITY];
};

// A thread that is put aside between the two clocks finds too little, so the largest is right.
static int64_t find_epoch_ns(void) {
  int64_t epoch_ns = INT64_MIN;
  for (int i = 0; i < 4; i++) {
    int64_t calendar_ns = clock_calendar_ns();
    int64_t found = calendar_ns - (int64_t)(clock_seconds() * 1e9);
    epoch_ns = MAXIMUM(epoch_ns, found);
  }
  return epoch_ns;
}

trace *trace_create(int rank) {
  trace *self = memory_new(trace, 1);
  self->epoch_ns = find_epoch_ns();
  snprintf(self->name, sizeof self->name, "rank%d-%016" PRId64, rank, clock_calendar_ns() / 1000);
  return self;
}

void trace_add(trace *self, double began, trace_mark mark) {
  if (!self) return;
  double ended = clock_seconds();
  bool is_wait = mark.kind >= TRACE_WAIT_INPUT && mark.kind <= TRACE_WAIT_RANKS;
  if (is_wait && ended - began < SHORTEST_WAIT_SECONDS) return;
  static _Thread_local pid_t thread;
  if (!thread) thread = gettid();
  pthread_mutex_lock(&self->lock);
  self->ring[self->count++ % TRACE_CAPACITY] =
      (trace_record){mark, self->epoch_ns + (int64_t)(began * 1e9),
                     self->epoch_ns + (int64_t)(ended * 1e9), thread};
  pthread_mutex_unlock(&self->lock);
}

static void remove_earlier_starts(const trace *self) {
  struct dirent **entries = NULL;
  size_t rank_length = strcspn(self->name, "-") + 1;
  int earlier = 0;
  for (int i = scandir(self->folder, &entries, NULL, alphasort); i-- > 0;) {
    const char *name = entries[i]->d_name;
    if (!strncmp(name, self->name, rank_length) && strcmp(name, self->name) < 0 &&
        ++earlier > EARLIER_STARTS_KEPT) {
      char *path = memory_format("%s/%s", self->folder, name);
      unlink(path);
      free(path);
    }
    free(entries[i]);
  }
  free((void *)entries);
}

static bool open_file(trace *self, status *error) {
  if (!files_make_folder(self->folder, error)) return false;
  remove_earlier_starts(self);
  self->descriptor = open(self->path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (self->descriptor < 0) return status_fail_errno(error, "cannot write '%s'", self->path);
  return files_write_all(self->descriptor, self->heading, strlen(self->heading), self->path, error);
}

// Writes the oldest records that the file lacks.
static bool write_some(trace *self, status *error) {
  trace_record records[RECORDS_A_WRITE];
  pthread_mutex_lock(&self->lock);
  self->written = MAXIMUM(self->written, self->count - TRACE_CAPACITY);
  size_t place = (size_t)(self->written % TRACE_CAPACITY);
  size_t count =
      MINIMUM((size_t)(self->count - self->written), RECORDS_A_WRITE - place % RECORDS_A_WRITE);
  memcpy(records, self->ring + place, count * sizeof *records);
  pthread_mutex_unlock(&self->lock);
  for (size_t i = 0; i < count; i++) records[i].check = trace_check(&records[i]);
  lseek(self->descriptor, (off_t)(strlen(self->heading) + place * sizeof *records), SEEK_SET);
  if (!files_write_all(self->descriptor, records, count * sizeof *records, self->path, error))
    return false;
  self->written += (int64_t)count;
  return true;
}

// False once the trace is closing. *count is then final.
static bool rest(trace *self, int64_t *count) {
  pthread_mutex_lock(&self->lock);
  if (!self->is_closing) clock_wait(&self->closing, &self->lock, WRITE_EVERY_SECONDS);
  bool goes_on = !self->is_closing;
  *count = self->count;
  pthread_mutex_unlock(&self->lock);
  return goes_on;
}

// A disk that was full may have room at the next turn.
static void *write_now_and_then(void *context) {
  trace *self = context;
  status error;
  if (!open_file(self, &error)) {
    log_line("this rank has no trace: %s", error.message);
    return NULL;
  }
  for (bool goes_on = true; goes_on;) {
    int64_t count;
    goes_on = rest(self, &count);
    while (self->written < count && write_some(self, &error)) continue;
  }
  return NULL;
}

void trace_publish(trace *self, const char *out, json_t *description) {
  json_object_set_new(description, "format", json_integer(TRACE_FORMAT));
  char *text = json_dumps(description, JSON_COMPACT);
  self->heading = memory_format("%s\n", text);
  free(text);
  json_decref(description);
  self->folder = memory_format("%s/" TRACE_FOLDER, out);
  self->path = memory_format("%s/%s", self->folder, self->name);
  self->descriptor = -1;
  self->has_thread = thread_start(&self->thread, write_now_and_then, self, &(status){0});
}

void trace_destroy(trace *self) {
  if (!self) return;
  pthread_mutex_lock(&self->lock);
  self->is_closing = true;
  pthread_cond_signal(&self->closing);
  pthread_mutex_unlock(&self->lock);
  if (self->has_thread) pthread_join(self->thread, NULL);
  if (self->path && self->descriptor >= 0) close(self->descriptor);
  free(self->folder);
  free(self->path);
  free(self->heading);
  free(self);
}
