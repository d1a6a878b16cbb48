#include "services/cli/status_risk.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "services/base/log.h"
#include "services/base/memory.h"

// The worst of the components.
typedef struct risk {
  double steps, seconds;
  size_t missing;  // components of which there is no copy
  const char *problem;
} risk;

static const char *text_at(const json_t *object, const char *name) {
  return json_string_value(json_object_get(object, name));
}

static void add(risk *self, const json_t *object, const char *steps, const char *seconds) {
  self->steps = MAXIMUM(self->steps, json_number_value(json_object_get(object, steps)));
  self->seconds = MAXIMUM(self->seconds, json_number_value(json_object_get(object, seconds)));
}

// Ends a line with the text, and with the problem if there is one.
static void print_ending(FILE *stream, const char *text, const char *problem) {
  char *line = memory_format("%s%s%s", text, problem ? "; " : "", problem ? problem : "");
  char *plain = log_escape(line);
  fprintf(stream, "%s\n", plain);
  free(plain);
  free(line);
}

static void print_risk(FILE *stream, const char *place, const risk *self) {
  char *amount = self->steps ? memory_format("%.0f step%s, %.0f s", self->steps,
                                             self->steps == 1 ? "" : "s", self->seconds)
                             : memory_string("nothing");
  char *text = self->missing ? memory_format("Not on %s: all of %zu component%s", place,
                                             self->missing, self->missing == 1 ? "" : "s")
                             : memory_format("Not on %s: %s", place, amount);
  print_ending(stream, text, self->problem);
  free(text);
  free(amount);
}

static void print_copy(FILE *stream, const json_t *components, size_t index, const char *holder) {
  risk worst = {0};
  for (size_t i = 0; i < json_array_size(components); i++) {
    const json_t *copies = json_object_get(json_array_get(components, i), "copies");
    const json_t *copy = json_array_get(copies, index);
    add(&worst, copy, "steps_behind", "seconds_behind");
    worst.missing += json_is_null(json_object_get(copy, "version"));
    if (!worst.problem) worst.problem = text_at(copy, "problem");
  }
  print_risk(stream, holder, &worst);
}

void status_risk_print(FILE *stream, const json_t *service) {
  const json_t *components = json_object_get(service, "components");
  const char *leader = text_at(service, "leader");
  if (leader) {
    fprintf(stream, "A replica of ");
    print_ending(stream, leader, text_at(service, "leader_error"));
  }
  if (!json_array_size(components)) return;
  risk on_disk = {0};
  for (size_t i = 0; i < json_array_size(components); i++) {
    add(&on_disk, json_array_get(components, i), "steps_not_durable", "seconds_not_durable");
  }
  print_risk(stream, "the disk", &on_disk);
  const json_t *copies = json_object_get(json_array_get(components, 0), "copies");
  for (size_t i = 0; i < json_array_size(copies); i++) {
    print_copy(stream, components, i, text_at(json_array_get(copies, i), "holder"));
  }
}
