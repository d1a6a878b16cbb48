// A store whose checksums hold, with any records in it, as a start finds it. Each record is a piece
// with its manifest, a byte for the number of its arrays, and a piece for each.
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/parameter/inventory.h"
#include "services/parameter/startup.h"
#include "services/rpc/message.h"
#include "tests/fuzz/input.h"
#include "tests/support/check.h"

enum { MOST_ARRAYS = 8, MEMORY_BYTES = 1 << 28 };

static store *disk;
static pool *threads;

static void finish(void) {
  store_close(disk);
  pool_destroy(threads);
}

static void write_next(input *rest) {
  input manifest = input_piece(rest);
  store_bytes arrays[MOST_ARRAYS];
  store_record record = {{manifest.data, manifest.size}, arrays};
  record.array_count = input_number(rest, 1) % MOST_ARRAYS;
  for (size_t i = 0; i < record.array_count; i++) {
    input array = input_piece(rest);
    arrays[i] = (store_bytes){array.data, array.size};
  }
  assert_ok(store_write(disk, &record, NULL, 0, NULL, &error));
}

static void look_at(component *each, void *unused) {
  (void)unused;
  PbDescribeRequest request = PB_DESCRIBE_REQUEST__INIT;
  rpc_free(component_describe(each, &request, &(status){0}));
}

static bool note_id(void *context, record_id id, store_bytes manifest, status *error) {
  (void)manifest, (void)error;
  record_list *all = context;
  memory_append(all->ids, all->count) = id;
  return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!disk) {
    assert_ok(disk = store_open(input_folder(), &error));
    threads = pool_create(1);
    if (atexit(finish)) abort();
  }
  for (input rest = {data, size}; rest.size;) write_next(&rest);

  catalog components = {.shared = {.threads = threads, .room = {NULL, threads, MEMORY_BYTES}}};
  if (startup_load(&components, disk, &(status){0})) {
    catalog_each(&components, look_at, NULL);
    rpc_free(inventory_of_copies(&components));
  }
  startup_clear(&components);

  record_list all = {0};
  assert_ok(store_list(disk, note_id, &all, &error) &&
            store_write(disk, NULL, all.ids, all.count, NULL, &error));
  free(all.ids);
  return 0;
}
