#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "services/base/memory.h"
#include "services/cli/arguments.h"
#include "services/cli/help.h"
#include "services/cli/installation.h"
#include "services/cli/log_relay.h"
#include "services/cli/outcome.h"
#include "services/cli/version.h"
#include "services/rpc/ending.h"

static const command *const commands[] = {
    &train_command,  &plan_command,   &serve_command,  &worker_command,  &status_command,
    &report_command, &import_command, &export_command, &prepare_command, &generate_command};

// These affect the whole process, so they are the program's to set and not the libraries'.
static void prepare_process(void) {
  // For the workers that `train` starts. By default OpenMP's threads spin for milliseconds after
  // each operation, on processors that the service and the other stages need.
  if (!getenv("OMP_WAIT_POLICY")) setenv("GOMP_SPINCOUNT", "5000", false);
  // malloc would otherwise map and unmap each message, which costs more than copying it.
  if (!getenv("MALLOC_MMAP_THRESHOLD_")) mallopt(M_MMAP_THRESHOLD, 32 << 20);
  if (!getenv("MALLOC_TRIM_THRESHOLD_")) mallopt(M_TRIM_THRESHOLD, 128 << 20);
  installation_offer_python();
  rpc_ending_prepare();
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);  // a limit on the size of files is then an error like a full disk
  prctl(PR_SET_NAME, "weighpoint");  // a child of `train` would be called "exe"
}

static void print_overview(FILE *stream) {
  fprintf(stream, "Usage: weighpoint COMMAND ...\n\n");
  for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
    fprintf(stream, "  %-8s %s\n", commands[i]->name, commands[i]->summary);
  }
  fprintf(stream,
          "\n`weighpoint COMMAND --help` says more, and `weighpoint --version` the version.\n"
          "With `--log json` or WEIGHPOINT_LOG=json, any command logs in JSON.\n"
          "Exit status: 0 done, 1 failed or stopped early, 2 wrong usage.\n");
}

static bool is_help(const char *word) { return !strcmp(word, "--help") || !strcmp(word, "-h"); }

static outcome run_command(const command *chosen, char **words, status *error) {
  for (char **word = words; *word; word++) {
    if (!is_help(*word)) continue;
    help_print(chosen);
    return OUTCOME_DONE;
  }
  arguments given;
  bool parsed = arguments_parse(chosen, words, &given, error);
  outcome result = parsed ? chosen->run(&given, error) : OUTCOME_WRONG_USAGE;
  arguments_clear(&given);
  return result;
}

static outcome dispatch(char **words, status *error) {
  char *as_option[] = {words[1], "--help", NULL};
  if (!strcmp(words[0], "help") && words[1]) words = as_option;
  if (is_help(words[0]) || !strcmp(words[0], "help")) {
    print_overview(stdout);
    return OUTCOME_DONE;
  }
  if (!strcmp(words[0], "--version")) {
    printf("weighpoint " VERSION "\n");
    return OUTCOME_DONE;
  }
  for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
    if (!strcmp(words[0], commands[i]->name)) return run_command(commands[i], words + 1, error);
  }
  status_set(error, STATUS_INVALID, "unknown command '%s'; see `weighpoint --help`", words[0]);
  return OUTCOME_WRONG_USAGE;
}

int main(int count, char **words) {
  prepare_process();
  status error = {0};
  if (count > 0 && !log_relay_start(words + 1, &error))
    return outcome_end(OUTCOME_WRONG_USAGE, &error);
  if (count < 2 || !words[1]) {
    print_overview(stderr);
    log_relay_flush();
    return outcome_exit_status(OUTCOME_WRONG_USAGE);
  }
  outcome result = dispatch(words + 1, &error);
  rpc_ending_hasten();
  return outcome_end(result, &error);
}
