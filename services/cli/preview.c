#include "services/cli/preview.h"

#include <locale.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include "services/base/files.h"
#include "services/base/memory.h"
#include "services/worker/models/sample.h"

enum { PROMPT_BYTES = 24, SAMPLE_BYTES = 400 };

// A model can write any bytes, a terminal's commands among them. Those that are not printable
// UTF-8 become question marks.
static void print_safely(const char *bytes, size_t size) {
  setlocale(LC_CTYPE, "C.UTF-8");
  for (size_t done = 0, length; done < size; done += length) {
    wchar_t character;
    length = mbrtowc(&character, bytes + done, size - done, &(mbstate_t){0});
    bool decoded = length >= 1 && length <= size - done;
    if (!decoded) length = 1;
    if (decoded && (iswprint((wint_t)character) || character == '\n' || character == '\t')) {
      fwrite(bytes + done, 1, length, stdout);
    } else if (bytes[done] != '\r') {
      putchar('?');
    }
  }
}

static size_t copy_prompt(const buffer *text, uint8_t *prompt) {
  const char *end = (const char *)text->data + text->size;
  const char *start = end - text->size / 10;
  const char *gap = memmem(start, (size_t)(end - start), "\n\n", 2);
  const char *newline = gap ? gap + 1 : memchr(start, '\n', (size_t)(end - start));
  if (newline && newline + 1 < end) start = newline + 1;
  size_t size = MINIMUM((size_t)(end - start), PROMPT_BYTES);
  memcpy(prompt, start, size);
  return size;
}

bool preview_print(const job *plan, const char *model_folder, status *error) {
  buffer *text = files_map(plan->text, error);
  if (!text) return false;
  uint8_t bytes[PROMPT_BYTES + SAMPLE_BYTES];
  sample_options options = {.folder = model_folder,
                            .prompt = bytes,
                            .prompt_size = copy_prompt(text, bytes),
                            .temperature = 0.7,
                            .seed = (uint64_t)plan->seed,
                            .max_seconds = 3};
  buffer_release(text);
  size_t size = SAMPLE_BYTES;
  if (!sample_text(&options, bytes + options.prompt_size, &size, error)) return false;
  printf("A sample, from a prompt of %zu bytes:\n\n", options.prompt_size);
  print_safely((const char *)bytes, options.prompt_size + size);
  printf("\n");
  return true;
}
