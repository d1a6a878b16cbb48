#include "services/report/lines.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "services/base/memory.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static void visit_all(FILE *file, const char *name, lines_visitor *visit, void *context,
                      json_t *notes) {
  char *line = NULL;
  size_t room = 0;
  size_t damaged = 0;
  size_t first_damaged = 0;
  ssize_t length;
  for (size_t number = 1; (length = getline(&line, &room, file)) > 0; number++) {
    const char *text = line + (number == 1 ? strspn(line, BYTE_ORDER_MARK) : 0);
    text += strspn(text, " \t\r\n");
    if (text == line + length || visit(context, text)) continue;
    bool is_unfinished = line[length - 1] != '\n' && !strchr(text, '\r');
    if (is_unfinished) continue;
    if (!damaged++) first_damaged = number;
  }
  free(line);
  if (!damaged) return;
  json_array_append_new(
      notes, json_sprintf("%s: left out %zu line%s damaged or out of order, from line %zu on", name,
                          damaged, damaged > 1 ? "s that are" : " that is", first_damaged));
}

bool lines_read(const char *folder, const char *name, lines_visitor *visit, void *context,
                json_t *notes, status *error) {
  char *path = memory_format("%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (file) visit_all(file, name, visit, context, notes);
  bool ok = (file ? !ferror(file) : errno == ENOENT) ||
            status_fail_errno(error, "cannot read '%s'", path);
  if (file) fclose(file);
  free(path);
  return ok;
}
