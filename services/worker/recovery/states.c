#include "services/worker/recovery/states.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

#include "services/base/memory.h"

void state_list_clear(state_list *self) {
  for (size_t i = 0; i < self->count; i++) free(self->items[i].data);
  free(self->items);
  *self = (state_list){0};
}

state_list state_list_create(size_t count) {
  return (state_list){memory_new(module_bytes, count), count};
}

static bool gather(const team *owner, module *source, const char *purpose, int64_t step,
                   state_list *all, status *error) {
  *all = state_list_create((size_t)owner->job->replicas);
  module_bytes *own = &all->items[owner->replica];
  if (!source->table->save_state(source, own, error)) return false;
  if (own->size > MODULE_MAX_STATE_BYTES) {
    return status_fail(error, STATUS_INVALID,
                       "stage %d's buffers take %zu bytes, where the limit is %d", owner->stage,
                       own->size, MODULE_MAX_STATE_BYTES);
  }
  return team_gather_replicas(owner, purpose, step, all->items, error);
}

static json_t *encode(module_bytes bytes) {
  unsigned char *letters = memory_new(unsigned char, (bytes.size + 2) / 3 * 4 + 1);
  EVP_EncodeBlock(letters, bytes.data, (int)bytes.size);
  json_t *result = json_string((char *)letters);
  free(letters);
  return result;
}

static bool decode(const json_t *encoded, module_bytes *bytes, status *error) {
  const char *letters = json_string_value(encoded);
  size_t length = json_string_length(encoded);
  if (!length) return true;
  bytes->data = memory_new(unsigned char, length);
  int size = EVP_DecodeBlock(bytes->data, (const unsigned char *)letters, (int)length);
  if (size < 3) return status_fail(error, STATUS_DAMAGED, "a commit's buffers are not base64");
  // OpenSSL counts the padding as bytes.
  bytes->size = (size_t)size - (letters[length - 1] == '=') - (letters[length - 2] == '=');
  return true;
}

bool states_collect(const team *owner, module *source, int64_t step, json_t **states,
                    status *error) {
  *states = NULL;
  if (!source->table->save_state) return true;
  state_list all;
  bool ok = gather(owner, source, "states", step, &all, error);
  if (ok) *states = json_array();
  for (size_t i = 0; ok && i < all.count; i++) json_array_append_new(*states, encode(all.items[i]));
  state_list_clear(&all);
  return ok;
}

bool states_average(const team *owner, module *target, int64_t step, status *error) {
  if (!target->table->save_state || owner->job->replicas == 1) return true;
  state_list all;
  bool ok = gather(owner, target, "average", step, &all, error) &&
            target->table->average_state(target, all.items, all.count, error);
  state_list_clear(&all);
  return ok;
}

void states_add_stage(json_t *by_stage, const json_t *progress) {
  json_t *states = json_object_get(progress, "states");
  json_array_append(by_stage, states ? states : json_null());
  json_array_extend(by_stage, json_object_get(progress, "earlier_states"));
}

bool states_decode(const json_t *by_stage, int replica, state_list *result, status *error) {
  *result = state_list_create(json_array_size(by_stage));
  for (size_t i = 0; i < result->count; i++) {
    const json_t *by_replica = json_array_get(by_stage, i);
    size_t chosen = (size_t)replica < json_array_size(by_replica) ? (size_t)replica : 0;
    if (!decode(json_array_get(by_replica, chosen), &result->items[i], error)) return false;
  }
  return true;
}

bool states_restore(const team *owner, module *target, const json_t *by_stage, status *error) {
  state_list all;
  bool ok = states_decode(by_stage, owner->replica, &all, error);
  size_t saved = 0;
  for (size_t i = 0; i < all.count; i++) saved += all.items[i].size;
  if (ok && saved && target->table->restore_state)
    ok = target->table->restore_state(target, all.items, all.count, error);
  state_list_clear(&all);
  return ok;
}
