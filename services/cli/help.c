#include "services/cli/help.h"

#include <stdio.h>
#include <string.h>

enum { COLUMNS = 80, NAME_COLUMNS = 22, HELP_INDENT = 6 };

static void print_wrapped(const char *text, int indent) {
  while (*text) {
    int room = COLUMNS - indent;
    int length = (int)strlen(text);
    const char *space = length > room ? memrchr(text, ' ', (size_t)room + 1) : NULL;
    if (space) length = (int)(space - text);
    printf("%*s%.*s\n", indent, "", length, text);
    text += length + (space != NULL);
  }
}

static void print_values(const key *entry) {
  static const char *const kinds[] = {[KEY_INTEGER] = "a whole number",
                                      [KEY_NUMBER] = "a number",
                                      [KEY_PAIR] = "two numbers",
                                      [KEY_FLAG] = "true or false",
                                      [KEY_TEXT] = "text",
                                      [KEY_CHOICE] = "one of",
                                      [KEY_TREE] = "YAML"};
  printf("%s", kinds[entry->type]);
  for (int i = 0; entry->choices && entry->choices[i]; i++) {
    printf("%s %s", i ? "," : "", entry->choices[i]);
  }
  if (entry->range) printf(" in %s", entry->range);
  if (entry->fallback) printf("; default %s", entry->fallback);
}

static void print_table(const char *title, const char *prefix, const key *table) {
  printf("\n%s:\n", title);
  for (const key *entry = table; entry->name; entry++) {
    int used = printf("  %s%s", prefix, entry->name);
    bool is_switch = *prefix && entry->type == KEY_FLAG;
    if (!is_switch) {
      printf("%*s  ", used < NAME_COLUMNS ? NAME_COLUMNS - used : 0, "");
      print_values(entry);
    }
    printf("\n");
    print_wrapped(entry->help, HELP_INDENT);
  }
}

// Not wrapped, so that each can be copied as one line.
static void print_examples(const command *chosen) {
  printf("\nExamples:\n");
  for (const command_example *each = chosen->examples; each && each->purpose; each++) {
    printf("  # %s\n  weighpoint %s%s%s\n", each->purpose, chosen->name, *each->words ? " " : "",
           each->words);
  }
}

void help_print(const command *chosen) {
  printf("Usage: weighpoint %s %s\n\n", chosen->name, chosen->usage);
  print_wrapped(chosen->details, 0);
  print_examples(chosen);
  print_table("Options", "--", chosen->options);
  if (chosen->settings && chosen->settings->name) print_table("Keys", "", chosen->settings);
}
