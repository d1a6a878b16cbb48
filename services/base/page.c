#include "services/base/page.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/log.h"
#include "services/base/memory.h"

#define PREFIX "weighpoint_"
#define HELP "# HELP "

// A metric's lines, which the format wants together.
typedef struct family {
  char *name;
  memory_text lines;
} family;

struct page {
  family **families;
  size_t count;
};

typedef struct source {
  page_source *write;
  void *context;
} source;

static pthread_mutex_t sources_lock = PTHREAD_MUTEX_INITIALIZER;
static source *sources;
static size_t source_count;

page *page_create(void) { return memory_new(page, 1); }

char *page_finish(page *self) {
  memory_text all;
  memory_text_open(&all);
  for (size_t i = 0; i < self->count; i++) {
    family *each = self->families[i];
    char *lines = memory_text_close(&each->lines);
    fputs(lines, all.stream);
    free(lines);
    free(each->name);
    free(each);
  }
  free((void *)self->families);
  free(self);
  return memory_text_close(&all);
}

static FILE *find_family(page *self, const char *name, bool *is_new) {
  *is_new = false;
  for (size_t i = 0; i < self->count; i++) {
    if (!strcmp(self->families[i]->name, name)) return self->families[i]->lines.stream;
  }
  family *added = memory_append(self->families, self->count) = memory_new(family, 1);
  added->name = memory_string(name);
  *is_new = true;
  return memory_text_open(&added->lines);
}

static FILE *open_family(page *self, metric kind, const char *type) {
  bool is_new;
  FILE *stream = find_family(self, kind.name, &is_new);
  if (is_new) {
    fprintf(stream, HELP PREFIX "%s %s\n", kind.name, kind.help);
    fprintf(stream, "# TYPE " PREFIX "%s %s\n", kind.name, type);
  }
  return stream;
}

static void write_labels(FILE *stream, const char *const *labels) {
  for (const char *const *pair = labels; pair && *pair; pair += 2) {
    fprintf(stream, "%s%s=\"", pair == labels ? "" : ",", pair[0]);
    char *value = log_repair(pair[1]);
    for (const char *c = value; *c; c++) {
      if (strchr("\\\"\n", *c)) fputc('\\', stream);
      fputc(*c == '\n' ? 'n' : *c, stream);
    }
    fputc('"', stream);
    free(value);
  }
}

static void write_number(FILE *stream, double value) {
  if (isfinite(value)) {
    fprintf(stream, "%.15g", value);
  } else if (isnan(value)) {
    fputs("NaN", stream);
  } else {
    fputs(value > 0 ? "+Inf" : "-Inf", stream);
  }
}

static void write_sample(FILE *stream, metric kind, const char *suffix, const char *const *labels,
                         double value) {
  fprintf(stream, PREFIX "%s%s%s", kind.name, suffix, labels ? "{" : "");
  write_labels(stream, labels);
  fputs(labels ? "} " : " ", stream);
  write_number(stream, value);
  fputc('\n', stream);
}

void page_add(page *self, metric kind, const char *const *labels, double value) {
  const char *suffix = strrchr(kind.name, '_');
  const char *type = suffix && !strcmp(suffix, "_total") ? "counter" : "gauge";
  write_sample(open_family(self, kind, type), kind, "", labels, value);
}

void page_add_histogram(page *self, metric kind, const char *const *labels,
                        const meter *durations) {
  FILE *stream = open_family(self, kind, "histogram");
  uint64_t count = 0;
  for (int i = 0; i < METER_BUCKETS; i++) {
    count += durations->counts[i];
    fprintf(stream, PREFIX "%s_bucket{", kind.name);
    write_labels(stream, labels);
    fputs(labels ? ",le=\"" : "le=\"", stream);
    write_number(stream, meter_bound(i));
    fprintf(stream, "\"} %llu\n", (unsigned long long)count);
  }
  write_sample(stream, kind, "_sum", labels, (double)durations->nanoseconds / 1e9);
  write_sample(stream, kind, "_count", labels, (double)count);
}

static void write_relabelled(FILE *stream, const char *sample, const char *const *labels) {
  int length = (int)strcspn(sample, "{ ");
  bool has_labels = sample[length] == '{';
  fprintf(stream, "%.*s{", length, sample);
  write_labels(stream, labels);
  fprintf(stream, "%c%s\n", has_labels ? ',' : '}', sample + length + has_labels);
}

void page_merge(page *self, const char *text, const char *const *labels) {
  char *copy = memory_string(text);
  FILE *stream = NULL;
  bool is_new = false;
  for (char *rest = copy, *line; (line = strsep(&rest, "\n")) && rest;) {
    if (!strncmp(line, HELP PREFIX, strlen(HELP PREFIX))) {
      const char *start = line + strlen(HELP PREFIX);
      char *name = memory_format("%.*s", (int)strcspn(start, " "), start);
      stream = find_family(self, name, &is_new);
      free(name);
    }
    if (*line == '#' && is_new) fprintf(stream, "%s\n", line);
    if (*line != '#' && stream) write_relabelled(stream, line, labels);
  }
  free(copy);
}

void page_add_source(page_source *write, void *context) {
  pthread_mutex_lock(&sources_lock);
  memory_append(sources, source_count) = (source){write, context};
  pthread_mutex_unlock(&sources_lock);
}

void page_remove_sources(const void *context) {
  pthread_mutex_lock(&sources_lock);
  for (size_t i = source_count; i-- > 0;) {
    if (sources[i].context == context) sources[i] = sources[--source_count];
  }
  pthread_mutex_unlock(&sources_lock);
}

void page_ask_sources(page *self) {
  pthread_mutex_lock(&sources_lock);
  for (size_t i = 0; i < source_count; i++) sources[i].write(self, sources[i].context);
  pthread_mutex_unlock(&sources_lock);
}
