#include "services/report/html.h"

#include <inttypes.h>
#include <stdlib.h>

#include "services/base/clock.h"
#include "services/base/log.h"
#include "services/base/random.h"
#include "services/report/curves.h"
#include "services/report/excerpt.h"
#include "services/report/history.h"
#include "services/worker/records/events.h"

// Digits enough for a float. Settings are compared, so they keep all of theirs.
enum { CURVE_DIGITS = 8, SETTING_DIGITS = 15 };

extern const char html_style[], html_script[];

// JSON has "<" only within strings, where the escape keeps users' text from ending the element.
static void write_data(FILE *stream, const char *name, const json_t *data, int digits) {
  char *text = json_dumps(data, JSON_COMPACT | JSON_REAL_PRECISION(digits));
  fprintf(stream, "<script type=\"application/json\" id=\"%s\">", name);
  for (const char *each = text; *each; each++) {
    if (*each == '<') {
      fputs("\\u003c", stream);
    } else {
      putc(*each, stream);
    }
  }
  fputs("</script>\n", stream);
  free(text);
}

// Its policy lets only the page's own script run, and nothing be fetched.
static void write_html(FILE *stream, const json_t *report, const json_t *curves) {
  uint64_t nonce = random_identifier();
  fprintf(stream,
          HTML_BEGINNING
          "<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
          "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
          "img-src data:; style-src 'unsafe-inline'; script-src 'nonce-%016" PRIx64
          "'\">\n"
          "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
          "<title>Weighpoint</title>\n<link rel=\"icon\" href=\"data:,\">\n<style>\n%s</style>\n"
          "<body>\n<noscript>This report is drawn by a script that is part of it.</noscript>\n",
          nonce, html_style);
  write_data(stream, "report", report, SETTING_DIGITS);
  write_data(stream, "curves", curves, CURVE_DIGITS);
  fprintf(stream, "<script type=\"module\" nonce=\"%016" PRIx64 "\">\n%s</script>\n</html>\n",
          nonce, html_script);
}

static bool read_run(const char *folder, json_t *runs, json_t *curves, status *error) {
  json_t *run = json_pack("{so s[]}", "folder", events_text(folder), "notes");
  json_array_append_new(runs, run);
  if (!history_read(folder, run, error) || !curves_read(folder, run, error) ||
      !excerpt_read(folder, run, error)) {
    return false;
  }
  json_array_append(curves, json_object_get(run, "curves"));
  json_object_del(run, "curves");
  size_t index;
  json_t *note;
  json_array_foreach(json_object_get(run, "notes"), index, note) {
    log_line("'%s': %s", folder, json_string_value(note));
  }
  return true;
}

bool html_write(FILE *stream, char *const *folders, size_t count, status *error) {
  json_t *runs = json_array();
  json_t *curves = json_array();
  json_t *report =
      json_pack("{sI so}", "made", (json_int_t)(clock_calendar_ns() / 1000000000), "runs", runs);
  bool ok = true;
  for (size_t i = 0; ok && i < count; i++) ok = read_run(folders[i], runs, curves, error);
  if (ok) write_html(stream, report, curves);
  json_decref(report);
  json_decref(curves);
  return ok;
}
