#include "services/cli/preview.h"

#include <stdio.h>
#include <string.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/cli/printer.h"
#include "services/worker/generator.h"
#include "services/worker/models/folder.h"

enum { PROMPT_BYTES = 24, SAMPLE_BYTES = 400 };

static size_t copy_prompt(const buffer *text, char *prompt) {
  const char *end = (const char *)text->data + text->size;
  const char *start = end - text->size / 10;
  const char *gap = memmem(start, (size_t)(end - start), "\n\n", 2);
  const char *newline = gap ? gap + 1 : memchr(start, '\n', (size_t)(end - start));
  if (newline && newline + 1 < end) start = newline + 1;
  size_t size = MINIMUM((size_t)(end - start), PROMPT_BYTES);
  memcpy(prompt, start, size);
  return size;
}

static bool print_sample(generator *writer, const buffer *text, status *error) {
  char bytes[PROMPT_BYTES];
  int32_t tokens[PROMPT_BYTES];
  token_list prompt = {tokens, copy_prompt(text, bytes)};
  for (size_t i = 0; i < prompt.count; i++) tokens[i] = (uint8_t)bytes[i];
  printf("A sample, from a prompt of %zu bytes:\n\n", prompt.count);
  printer out = {0};
  bool ok = printer_add(&out, bytes, prompt.count, error) &&
            generator_continue(writer, &prompt, printer_add, &out, &(generator_report){0}, error);
  printer_finish(&out);
  return ok;
}

bool preview_print(const job *plan, const char *model_folder, status *error) {
  if (folder_has_tokenizer(model_folder)) {
    printf("`weighpoint generate` continues a text with it, or chats.\n");
    return true;
  }
  generator_options options = {.model = model_folder,
                               .device = JOB_DEVICE_CPU,
                               .precision = JOB_FP32,
                               .choice = {.temperature = 0.7, .top_p = 1},
                               .seed = plan->seed,
                               .max_tokens = SAMPLE_BYTES,
                               .max_seconds = 3};
  buffer *text = files_map(plan->text, error);
  generator *writer = text ? generator_open(&options, error) : NULL;
  bool ok = writer && print_sample(writer, text, error);
  generator_close(writer);
  buffer_release(text);
  return ok;
}
