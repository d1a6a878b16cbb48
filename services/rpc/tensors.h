// Layouts as the API describes them.
#ifndef SERVICES_RPC_TENSORS_H
#define SERVICES_RPC_TENSORS_H

#include "proto/parameters.pb-c.h"
#include "services/base/layout.h"

// Adds the definition's tensors to `result`, which the caller clears, also on failure.
bool tensors_to_layout(const PbDefinition *definition, layout *result, status *error);

// A list for PbDefinition.tensors that points into the layout. It is one allocation, for free().
PbTensor **tensors_from_layout(const layout *tensors);

#endif
