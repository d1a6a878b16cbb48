#include "services/rpc/traffic.h"

#include <stdlib.h>

#include "services/base/clock.h"
#include "services/base/memory.h"

enum { MAX_METHODS = 128 };

// As gRPC names them.
static const char *const code_names[] = {[STATUS_INVALID] = "invalid_argument",
                                         [STATUS_NOT_FOUND] = "not_found",
                                         [STATUS_EXISTS] = "already_exists",
                                         [STATUS_CONFLICT] = "failed_precondition",
                                         [STATUS_EXHAUSTED] = "resource_exhausted",
                                         [STATUS_UNSUPPORTED] = "unimplemented",
                                         [STATUS_UNAVAILABLE] = "unavailable",
                                         [STATUS_DEADLINE] = "deadline_exceeded",
                                         [STATUS_CANCELLED] = "cancelled",
                                         [STATUS_DAMAGED] = "data_loss",
                                         [STATUS_INTERNAL] = "internal",
                                         [STATUS_UNAUTHENTICATED] = "unauthenticated",
                                         [STATUS_DENIED] = "permission_denied"};

typedef struct calls {
  const ProtobufCMethodDescriptor *_Atomic method;
  const ProtobufCServiceDescriptor *_Atomic service;
  meter durations;
} calls;

// Methods take the places in the order of their first calls.
static calls by_method[TRAFFIC_SIDES][MAX_METHODS];
static _Atomic uint64_t failures[TRAFFIC_SIDES][ARRAY_LENGTH(code_names)];
static _Atomic uint64_t sent_bytes[TRAFFIC_WAYS], received_bytes[TRAFFIC_WAYS];

void traffic_count_bytes(traffic_way way, size_t sent, size_t received) {
  if (sent) sent_bytes[way] += sent;
  if (received) received_bytes[way] += received;
}

void traffic_count_call(traffic_side side, traffic_method called, double began, status_code code) {
  if (code && code < ARRAY_LENGTH(code_names)) failures[side][code]++;
  for (calls *each = by_method[side]; called.method && each < by_method[side] + MAX_METHODS;
       each++) {
    const ProtobufCMethodDescriptor *owner = each->method;
    if (!owner && atomic_compare_exchange_strong(&each->method, &owner, called.method)) {
      each->service = called.service;
    } else if (owner != called.method) {
      continue;
    }
    meter_add(&each->durations, clock_seconds() - began);
    return;
  }
}

static void write_calls(page *target, traffic_side side) {
  static const metric durations[] = {
      {"server_call_seconds", "Time of the calls that this process answered, waiting included."},
      {"client_call_seconds", "Time of this process's calls to services, waiting included."}};
  static const metric failed[] = {
      {"server_call_failures_total", "Calls that this process ended with an error."},
      {"client_call_failures_total", "Calls to services that ended with an error."}};
  for (const calls *each = by_method[side]; each < by_method[side] + MAX_METHODS; each++) {
    if (!each->service) continue;
    char *name = memory_format("%s/%s", each->service->name, each->method->name);
    page_add_histogram(target, durations[side], PAGE_LABELS("method", name), &each->durations);
    free(name);
  }
  for (size_t code = STATUS_INVALID; code < ARRAY_LENGTH(code_names); code++) {
    page_add(target, failed[side], PAGE_LABELS("code", code_names[code]),
             (double)failures[side][code]);
  }
}

void traffic_write(page *target) {
  static const char *const ways[] = {"socket", "shared_memory"};
  for (traffic_side side = 0; side < TRAFFIC_SIDES; side++) write_calls(target, side);
  for (traffic_way way = 0; way < TRAFFIC_WAYS; way++) {
    const char *const *labels = PAGE_LABELS("transport", ways[way]);
    page_add(target, (metric){"sent_bytes_total", "Tensor data that this process sent."}, labels,
             (double)sent_bytes[way]);
    page_add(target, (metric){"received_bytes_total", "Tensor data that this process received."},
             labels, (double)received_bytes[way]);
  }
}
