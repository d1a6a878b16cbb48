// A page of metrics in Prometheus's text format, and the parts of the process that write on it.
#ifndef SERVICES_BASE_PAGE_H
#define SERVICES_BASE_PAGE_H

#include "services/base/meter.h"

typedef struct page page;

// The name lacks "weighpoint_". Prometheus's conventions give the type: see page_add.
typedef struct metric {
  const char *name, *help;
} metric;

// Names and values in turn. A value may be any bytes.
#define PAGE_LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

page *page_create(void);

// The text, for free(). It ends the page.
char *page_finish(page *self);

// A counter if the name ends in "_total", and otherwise a gauge. `labels` may be NULL.
void page_add(page *self, metric kind, const char *const *labels, double value);
void page_add_histogram(page *self, metric kind, const char *const *labels, const meter *durations);

// Adds all of another page's text, with these labels more.
void page_merge(page *self, const char *text, const char *const *labels);

// Sources run on the scraper's thread, and must take no lock that is held during long work.
typedef void page_source(page *target, void *context);
void page_add_source(page_source *write, void *context);

// Removes those with this context, and returns once none of them is running.
void page_remove_sources(const void *context);

void page_ask_sources(page *self);

#endif
