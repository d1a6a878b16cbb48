#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "services/base/files.h"
#include "services/base/log.h"
#include "services/base/memory.h"
#include "services/base/safetensors.h"
#include "services/cli/command.h"
#include "services/cli/printer.h"
#include "services/cli/run_folder.h"
#include "services/worker/generator.h"

#define USAGE "RUN|MODEL|ADAPTER [PROMPT] [OPTION ...]"

typedef struct generation {
  generator_options options;
  bool chat;
  const char *system;
  generator *generator;
  json_t *messages;  // of a chat
} generation;

#define OPTION(field) offsetof(generation, options.field)
static const key generate_options[] = {
    {"chat", KEY_FLAG, offsetof(generation, chat),
     .help = "Takes the prompt as a user's message, in the model's chat template."},
    {"system", KEY_TEXT, offsetof(generation, system), .help = "A chat's system message."},
    {"max-tokens", KEY_INTEGER, OPTION(max_tokens), "256", "[1, 1e8]",
     .help = "The most tokens in an answer."},
    {"temperature", KEY_NUMBER, OPTION(choice.temperature), "0.7", "[0, inf)",
     .help = "Divides the logits. 0 always takes the likeliest token."},
    {"top-k", KEY_INTEGER, OPTION(choice.top_k), "0", "[0, inf)",
     .help = "Draws among so many of the likeliest tokens. 0 takes all."},
    {"top-p", KEY_NUMBER, OPTION(choice.top_p), "1", "(0, 1]",
     .help = "Draws among the fewest tokens whose probabilities add up to this."},
    {"seed", KEY_INTEGER, OPTION(seed), "0", "[0, inf)", .help = "Decides the draws."},
    {"base", KEY_TEXT, OPTION(base), .help = "An adapter's model. By default the one it names."},
    {"device", KEY_CHOICE, OPTION(device), "auto",
     .choices = (const char *const[]){"auto", "cpu", "cuda", NULL},
     .help = "`auto` takes a GPU where there is one."},
    {"precision", KEY_CHOICE, OPTION(precision), "auto",
     .choices = (const char *const[]){"auto", "fp32", "bf16", NULL},
     .help = "`auto` is bf16 where the hardware has it."},
    {"threads", KEY_INTEGER, OPTION(threads), "0", "[0, 1024]",
     .help = "0 takes as many as are of use."},
    {NULL},
};

static bool add_message(generation *self, const char *role, const char *text, size_t size,
                        status *error) {
  json_t *message = json_pack("{s:s, s:s%}", "role", role, "content", size ? text : "", size);
  return json_array_append_new(self->messages, message) == 0 ||
         status_fail(error, STATUS_INVALID, "the %s's text is not UTF-8", role);
}

static bool encode(generation *self, const char *text, size_t size, token_list *prompt,
                   status *error) {
  tokenizer *words = generator_tokenizer(self->generator);
  if (strlen(text) < size) return status_fail(error, STATUS_INVALID, "the prompt has a zero byte");
  if (!add_message(self, "user", text, size, error) ||
      !(self->chat ? tokenizer_encode_chat(words, self->messages, prompt, error)
                   : tokenizer_encode(words, text, prompt, error))) {
    return false;
  }
  int64_t context = generator_context(self->generator);
  return prompt->count <= (size_t)context ||
         status_fail(error, STATUS_INVALID, "the %s has %zu tokens, and the model takes %" PRId64,
                     self->chat ? "conversation" : "prompt", prompt->count, context);
}

static bool answer(generation *self, const char *text, size_t size, status *error) {
  token_list prompt = {0};
  printer out = {0};
  generator_report report;
  bool ok = encode(self, text, size, &prompt, error) &&
            generator_continue(self->generator, &prompt, printer_add, &out, &report, error) &&
            (!self->chat || add_message(self, "assistant", out.bytes, out.size, error));
  if (ok || out.size) printer_finish(&out);
  free(prompt.tokens);
  if (!ok) return false;
  int64_t later = report.tokens - !report.ended;
  log_line("read %zu tokens in %.2f s, and wrote %" PRId64 " at %.1f a second%s", prompt.count,
           report.prompt_seconds, report.tokens, later ? (double)later / report.seconds : 0,
           report.ended ? "" : ", up to --max-tokens");
  return true;
}

// A chat has a message on each line, and otherwise all of the input is the prompt.
static bool answer_input(generation *self, status *error) {
  char *text = NULL;
  size_t room = 0;
  bool ok = true;
  do {
    if (isatty(STDIN_FILENO)) fputs(self->chat ? "> " : "The prompt, then Ctrl-D:\n", stderr);
    ssize_t size = getdelim(&text, &room, self->chat ? '\n' : '\0', stdin);
    if (size < 0) {
      ok = self->chat || answer(self, "", 0, error);
      break;
    }
    while (self->chat && size && strchr("\r\n", text[size - 1])) text[--size] = '\0';
    size_t mark = strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3;
    if (size || !self->chat) ok = answer(self, text + mark, (size_t)size - mark, error);
  } while (ok && self->chat);
  free(text);
  return ok;
}

// For free(), or NULL.
static char *find_result(const char *word, status *error) {
  if (!run_folder_exists(word)) return memory_string(word);
  char *folder = memory_format("%s/" JOB_MODEL_FOLDER, word);
  json_t *identity = run_folder_read_identity(word, &(status){0});
  bool has_tasks = json_object_get(identity, "tasks");
  bool is_torch = job_identity_is_torch(identity);
  json_decref(identity);
  if (!files_exist(folder)) {
    status_set(error, STATUS_NOT_FOUND,
               "the run in '%s' has not finished: `weighpoint export` writes its model as it is",
               word);
  } else if (has_tasks) {
    status_set(error, STATUS_INVALID, "the run has a model for each task: name %s/TASK", folder);
  } else if (is_torch && !safetensors_folder_has(folder, "config.json")) {
    status_set(error, STATUS_UNSUPPORTED,
               "the run in '%s' trained a model.task, whose model only its own code can run", word);
  } else {
    return folder;
  }
  free(folder);
  return NULL;
}

static bool converse(generation *self, const char *prompt, status *error) {
  if (self->system && !add_message(self, "system", self->system, strlen(self->system), error)) {
    return false;
  }
  self->generator = generator_open(&self->options, error);
  if (!self->generator) return false;
  const tokenizer *words = generator_tokenizer(self->generator);
  if (self->chat && !tokenizer_check_chat(words, error)) return false;
  if (!self->chat && tokenizer_has_template(words)) {
    log_line("this model has a chat template, which --chat applies");
  }
  return prompt ? answer(self, prompt, strlen(prompt), error) : answer_input(self, error);
}

static outcome generate(const arguments *given, status *error) {
  generation self = {0};
  if (!keys_read(generate_options, given->options, "--", &self, error)) return OUTCOME_WRONG_USAGE;
  if (given->word_count < 1 || given->word_count > 2) {
    status_set(error, STATUS_INVALID, "usage: weighpoint generate " USAGE);
    return OUTCOME_WRONG_USAGE;
  }
  self.chat |= self.system != NULL;
  char *result = find_result(given->words[0], error);
  self.options.model = result;
  self.messages = json_array();
  bool ok = result && converse(&self, given->word_count > 1 ? given->words[1] : NULL, error);
  generator_close(self.generator);
  json_decref(self.messages);
  free(result);
  return ok ? OUTCOME_DONE : OUTCOME_FAILED;
}

static const command_example examples[] = {
    {"Continue a text with a run's model", "runs/demo \"static bool\" --max-tokens 200"},
    {"Chat with a model from the Hub", "HuggingFaceTB/SmolLM2-135M-Instruct --chat"},
    {NULL},
};

const command generate_command = {
    .name = "generate",
    .usage = USAGE,
    .summary = "continues a text, or chats, with a model",
    .details =
        "Writes what follows PROMPT to standard output, until the model ends its text. The model "
        "is a finished run's, a folder or a name on the Hugging Face Hub, or a LoRA adapter's "
        "folder. "
        "Without PROMPT it reads standard input: all of it, or with --chat a message on each line.",
    .options = generate_options,
    .settings = (const key[]){{NULL}},
    .examples = examples,
    .run = generate,
};
