#include <stdio.h>

#include "services/base/files.h"
#include "services/cli/arguments.h"
#include "services/cli/demo.h"
#include "services/worker/job/job_document.h"
#include "services/worker/job/job_keys.h"
#include "services/worker/native/native.h"

typedef struct prepare_settings {
  const char *to;
} prepare_settings;

static const key prepare_keys[] = {
    {"to", KEY_TEXT, offsetof(prepare_settings, to),
     .help = "Also writes the tokens of data.text to this file, which a job with the same "
             "tokenizer can name in its place."},
    {NULL},
};

static bool check_target(const char *path, status *error) {
  if (!path || !files_exist(path)) return true;
  buffer *content = files_map(path, error);
  bool ok = content &&
            (token_file_recognize(content) ||
             status_fail(error, STATUS_EXISTS, "--to: '%s' exists and is not a token file", path));
  buffer_release(content);
  return ok;
}

// Adds what a job needs and preparing does not.
static bool complete(const char *path, overrides *settings, bool *has_data, status *error) {
  json_t *given = job_document_read(path, settings->words, settings->count, error);
  if (!given) return false;
  bool has_model = keys_lookup(given, "model.path");
  *has_data = keys_lookup(given, "data.text");
  bool has_tasks = keys_lookup(given, "tasks");
  json_decref(given);
  if (has_tasks) {
    return status_fail(
        error, STATUS_INVALID,
        "prepare takes one file at a time: give it model.path and a task's data keys");
  }
  if (!has_model) {
    return status_fail(error, STATUS_INVALID,
                       "prepare needs model.path=NAME or model.path=DIR, whose tokenizer it uses");
  }
  if (!*has_data) overrides_add(settings, "data.text=unused");
  buffer *no_text = NULL;
  return path || demo_complete(settings, &no_text, error);
}

static bool write_tokens(const job *plan, const char *path, status *error) {
  token_file tokens;
  if (!prepare_tokens(plan->text, &plan->data.prepare, &tokens, error)) return false;
  bool ok = files_replace(path, tokens.content->data, tokens.content->size, error);
  token_file_close(&tokens);
  if (ok) printf("The tokens are in %s\n", path);
  return ok;
}

static outcome prepare_data(job *plan, const char *to, status *error) {
  if (!plan->data.prepare.model_folder) {
    status_set(error, STATUS_INVALID, "the tokens of '%s' are bytes, which need no preparing",
               plan->model_name);
    return OUTCOME_WRONG_USAGE;
  }
  dataset *data = native_open_data(plan, NULL, error);
  if (!data) return OUTCOME_WRONG_USAGE;
  dataset_describe(data);
  dataset_close(data);
  return !to || write_tokens(plan, to, error) ? OUTCOME_DONE : OUTCOME_FAILED;
}

static outcome prepare(const arguments *given, status *error) {
  job_words words = arguments_job_words(given);
  overrides settings = {0};
  for (size_t i = 0; i < words.override_count; i++) {
    overrides_add(&settings, "%s", words.overrides[i]);
  }
  prepare_settings options;
  bool has_data;
  job plan;
  outcome result = OUTCOME_WRONG_USAGE;
  if (keys_read(prepare_keys, given->options, "--", &options, error) &&
      check_target(options.to, error) && complete(words.path, &settings, &has_data, error) &&
      (has_data || !options.to ||
       status_fail(error, STATUS_INVALID, "--to needs data.text=FILE")) &&
      job_read(words.path, settings.words, settings.count, &plan, error)) {
    printf("The model is in %s\n", plan.model_path);
    fflush(stdout);
    result = has_data ? prepare_data(&plan, options.to, error) : OUTCOME_DONE;
    job_clear(&plan);
  }
  overrides_clear(&settings);
  return result;
}

static const command_example examples[] = {
    {"Fetch a model, tokenize its data, and show how that packs",
     "model.path=HuggingFaceTB/SmolLM2-135M-Instruct data.text=chat.jsonl"},
    {"Write the tokens for a machine that has no Python",
     "model.path=HuggingFaceTB/SmolLM2-135M-Instruct data.text=chat.jsonl --to chat.tokens"},
    {NULL},
};

const command prepare_command = {
    .name = "prepare",
    .usage = "[JOB.yaml] [key=value ...] [--to FILE]",
    .summary = "fetches a job's model and tokenizes its data",
    .details =
        "Does ahead of time what `train` does by itself: fetches model.path if it is a name on the "
        "Hugging Face Hub, tokenizes data.text and data.validation with that model's tokenizer, "
        "and says how they pack into rows and what is cut short. Without data.text it only "
        "fetches.",
    .options = prepare_keys,
    .settings = job_keys,
    .examples = examples,
    .run = prepare,
};
