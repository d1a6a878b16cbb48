#include "services/cli/status_table.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/units.h"
#include "services/cli/status_risk.h"

// Each gives a cell's text, for free().
static char *show_text(const json_t *value) { return log_escape(json_string_value(value)); }
static char *show_number(const json_t *value) { return json_dumps(value, JSON_ENCODE_ANY); }
static char *show_length(const json_t *list) { return memory_format("%zu", json_array_size(list)); }

static char *show_count(const json_t *value) {
  return memory_string(units_count(json_number_value(value)).text);
}

static char *show_bytes(const json_t *value) {
  return memory_string(units_bytes(json_number_value(value)).text);
}

static char *show_optimizer(const json_t *optimizer) {
  const json_t *type = json_object_get(optimizer, "type");
  return json_is_string(type) ? show_text(type) : memory_string("adamw");
}

static const struct column {
  const char *title, *field;
  char *(*show)(const json_t *value);
  bool is_text;
} columns[] = {
    {"COMPONENT", "name", show_text, true},           {"VERSION", "version", show_number},
    {"GENERATION", "generation", show_number},        {"PARAMETERS", "parameters", show_count},
    {"OPTIMIZER", "optimizer", show_optimizer, true}, {"STATE", "state_bytes", show_bytes},
    {"STASHES", "stash_bytes", show_bytes},           {"SKIPPED", "skipped_steps", show_number},
    {"DURABLE", "durable_version", show_number},      {"COMMITS", "commits", show_length},
};

// Row 0 holds the titles.
static char *cell_text(const json_t *components, size_t row, const struct column *column) {
  if (row == 0) return memory_string(column->title);
  return column->show(json_object_get(json_array_get(components, row - 1), column->field));
}

static int count_characters(const char *text) {
  int count = 0;
  for (; *text; text++) count += ((unsigned char)*text & 0xc0) != 0x80;
  return count;
}

static void print_rows(FILE *stream, const json_t *components) {
  size_t rows = json_array_size(components) + 1;
  int widths[ARRAY_LENGTH(columns)] = {0};
  for (size_t row = 0; row < rows; row++) {
    for (size_t i = 0; i < ARRAY_LENGTH(columns); i++) {
      char *text = cell_text(components, row, &columns[i]);
      widths[i] = MAXIMUM(widths[i], count_characters(text));
      free(text);
    }
  }
  for (size_t row = 0; row < rows; row++) {
    for (size_t i = 0; i < ARRAY_LENGTH(columns); i++) {
      char *text = cell_text(components, row, &columns[i]);
      int padding = widths[i] - count_characters(text);
      int after = columns[i].is_text ? padding : 0;
      fprintf(stream, "%*s%s%*s", (i ? 2 : 0) + padding - after, "", text, after, "");
      free(text);
    }
    fprintf(stream, "\n");
  }
}

static void print_commit_errors(FILE *stream, const json_t *components) {
  for (size_t i = 0; i < json_array_size(components); i++) {
    const json_t *component = json_array_get(components, i);
    const json_t *failure = json_object_get(component, "commit_error");
    if (!json_is_string(failure)) continue;
    char *name = show_text(json_object_get(component, "name"));
    char *cause = show_text(failure);
    fprintf(stream, "The last commit of '%s' failed: %s\n", name, cause);
    free(name);
    free(cause);
  }
}

void status_table_print_service(FILE *stream, const json_t *service, bool has_rows) {
  const json_t *components = json_object_get(service, "components");
  if (has_rows && json_array_size(components)) print_rows(stream, components);
  status_risk_print(stream, service);
  print_commit_errors(stream, components);
}

void status_table_print(const json_t *services) {
  const char *gap = "";
  for (size_t i = 0; i < json_array_size(services); i++) {
    const json_t *service = json_array_get(services, i);
    const json_t *components = json_object_get(service, "components");
    if (!components) continue;
    size_t count = json_array_size(components);
    char *where = show_text(json_object_get(service, "service"));
    printf("%s%s: %zu component%s\n", gap, where, count, count == 1 ? "" : "s");
    free(where);
    status_table_print_service(stdout, service, true);
    gap = "\n";
  }
}
