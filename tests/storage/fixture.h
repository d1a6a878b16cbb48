// Records whose manifest says what their one array must hold.
#ifndef TESTS_STORAGE_FIXTURE_H
#define TESTS_STORAGE_FIXTURE_H

#include "storage/store.h"
#include "tests/support/check.h"

// A record of the first size goes through the log, and one of the second becomes a file.
#define MEBIBYTE ((size_t)1 << 20)
#define SMALL_BYTES ((size_t)3000)
#define LARGE_BYTES (MEBIBYTE + 300001)

typedef struct recipe {
  uint64_t seed, size;
  uint64_t temporary;
} recipe;

// The caller frees them.
uint8_t *fixture_bytes(recipe wanted);

// Fails the test if it cannot be opened.
store *fixture_open(const char *folder);

// Adds a record in place of `*id`, which may be 0, and sets `*id` to it.
bool fixture_replace(store *target, recipe wanted, record_id *id, status *error);

// Reads a record's array; wrong bytes are STATUS_INTERNAL.
bool fixture_verify(store *source, record_id id, recipe wanted, status *error);

typedef struct inventory {
  size_t count;
  record_id ids[16];
  recipe recipes[16];
} inventory;

// Lists the records and verifies each.
bool fixture_list(store *source, inventory *found, status *error);

// The sizes of all files below the folder, added up.
size_t fixture_disk_bytes(const char *folder);

#endif
