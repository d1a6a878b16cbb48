// Brings a component from its last commit to where its log ends, as the service starts.
#ifndef SERVICES_PARAMETER_REPLAY_H
#define SERVICES_PARAMETER_REPLAY_H

#include "services/parameter/component.h"

typedef struct stored_record {
  record_id id;
  PbRecord *record;
} stored_record;

// Whether a record is one of a log's, with all that it must have.
bool replay_accepts(const PbRecord *record);

// Applies the next step from its record. Other threads may read the component meanwhile.
bool replay_step(component *self, record_id id, const PbLoggedStep *logged, status *error);

// `records` are the component's, in order of id. No other thread may use it yet.
bool replay_run(component *self, const stored_record *records, size_t count, status *error);

#endif
