#include <stdlib.h>
#include <string.h>

#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/safetensors.h"
#include "services/cli/command.h"
#include "services/cli/run_folder.h"
#include "services/report/chrome_trace.h"
#include "services/report/html.h"
#include "services/worker/records/metrics.h"

typedef struct reporting {
  const char *out, *trace;
} reporting;

// A kind of file that the command makes.
typedef struct product {
  const char *name, *beginning;
  bool (*write)(FILE *stream, char *const *folders, size_t count, status *error);
} product;

static const product html = {"report", HTML_BEGINNING, html_write};
static const product chrome_trace = {"trace", CHROME_TRACE_BEGINNING, chrome_trace_write};

static const key report_options[] = {
    {"out", KEY_TEXT, offsetof(reporting, out),
     .help = "The page's file. By default " RUN_FOLDER_REPORT
             ", in the run's folder if there is one run, and else here. `-` is standard output."},
    {"trace", KEY_TEXT, offsetof(reporting, trace),
     .help = "Also writes this file, with the ranks' last spans, for Perfetto to open."},
    {NULL},
};

static bool check_runs(const arguments *given, status *error) {
  if (!given->word_count)
    return status_fail(error, STATUS_INVALID, "name a run, as in `weighpoint report runs/demo`");
  for (char **each = given->words; each < given->words + given->word_count; each++) {
    if (!run_folder_exists(*each) && !safetensors_folder_has(*each, METRICS_FILE)) {
      return status_fail(error, STATUS_INVALID,
                         "'%s' is not a run's folder: it has no " METRICS_FILE, *each);
    }
  }
  return true;
}

static bool check_replaceable(const product *kind, const char *path, status *error) {
  if (!files_exist(path)) return true;
  buffer *content = files_map(path, &(status){0});
  size_t length = strlen(kind->beginning);
  bool ok = content && (!content->size || (content->size >= length &&
                                           !memcmp(content->data, kind->beginning, length)));
  buffer_release(content);
  return ok || status_fail(error, STATUS_EXISTS,
                           "'%s' exists and is not a %s of Weighpoint's; choose another name", path,
                           kind->name);
}

static bool is_standard_output(const char *path) { return path && !strcmp(path, "-"); }

static bool print(const product *kind, const arguments *given, status *error) {
  if (!kind->write(stdout, given->words, given->word_count, error)) return false;
  return (!fflush(stdout) && !ferror(stdout)) ||
         status_fail_errno(error, "cannot write the %s", kind->name);
}

// A browser that reloads it meanwhile sees the old file or the new.
static bool make(const product *kind, const char *path, const arguments *given, bool says_where,
                 status *error) {
  if (is_standard_output(path)) return print(kind, given, error);
  if (!check_replaceable(kind, path, error)) return false;
  char *draft = memory_format("%s.partial", path);
  FILE *stream = fopen(draft, "we");
  bool ok = stream ? kind->write(stream, given->words, given->word_count, error)
                   : status_fail_errno(error, "cannot write '%s'", path);
  bool is_whole = stream && !ferror(stream);
  if (stream && fclose(stream)) is_whole = false;
  if (ok && (!is_whole || rename(draft, path)))
    ok = status_fail_errno(error, "cannot write '%s'", path);
  if (stream && !ok) remove(draft);
  free(draft);
  char *shown = log_escape(path);
  if (ok && says_where) printf("The %s is in %s\n", kind->name, shown);
  free(shown);
  return ok;
}

static outcome report(const arguments *given, status *error) {
  reporting self;
  if (!keys_read(report_options, given->options, "--", &self, error) || !check_runs(given, error))
    return OUTCOME_WRONG_USAGE;
  if (is_standard_output(self.out) && is_standard_output(self.trace)) {
    status_set(error, STATUS_INVALID, "only one of --out and --trace can be standard output");
    return OUTCOME_WRONG_USAGE;
  }
  bool says_where = !is_standard_output(self.out) && !is_standard_output(self.trace);
  char *usual = given->word_count == 1 ? memory_format("%s/" RUN_FOLDER_REPORT, given->words[0])
                                       : memory_string(RUN_FOLDER_REPORT);
  bool ok = make(&html, self.out ? self.out : usual, given, says_where, error) &&
            (!self.trace || make(&chrome_trace, self.trace, given, says_where, error));
  free(usual);
  return ok ? OUTCOME_DONE : OUTCOME_FAILED;
}

static const command_example examples[] = {
    {"One run, in runs/demo/report.html", "runs/demo"},
    {"Two side by side, and their trace", "runs/sync runs/async --trace trace.json"},
    {NULL},
};

const command report_command = {
    .name = "report",
    .usage = "RUN [RUN ...] [OPTION ...]",
    .summary = "draws runs on one HTML page, and writes their trace",
    .details =
        "Writes one page that needs no network: loss, rate, gradient norm and gap by stage, "
        "throughput, restarts and the pipeline's timeline. RUN is a job's `out`, and may still be "
        "training. Several runs are drawn side by side, with the settings that differ.",
    .options = report_options,
    .settings = (const key[]){{NULL}},
    .examples = examples,
    .run = report,
};
