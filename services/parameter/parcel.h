// One record as a run of bytes with checksums, for a replica's stream or a mirror's file.
#ifndef SERVICES_PARAMETER_PARCEL_H
#define SERVICES_PARAMETER_PARCEL_H

#include "services/parameter/replay.h"

// `move` writes or fills all the pieces.
typedef struct parcel_stream {
  bool (*move)(void *context, rpc_data pieces, status *error);
  void *context;
} parcel_stream;

bool parcel_write(const store_hold *record, origin name, parcel_stream target, status *error);

// The record that a parcel must hold.
typedef struct parcel_order {
  origin name;
  const char *component;
  PbRecord__KindCase kind;  // a commit or a step
} parcel_order;

// Adds it to the store, with its origin, if all of it is sound. The caller frees result->record.
bool parcel_store(parcel_stream source, const parcel_order *order, pager *room,
                  stored_record *result, status *error);

#endif
