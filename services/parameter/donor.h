// The Peers service: a donor's side of LoadFromPeers.
#ifndef SERVICES_PARAMETER_DONOR_H
#define SERVICES_PARAMETER_DONOR_H

#include "services/parameter/catalog.h"
#include "services/parameter/offer.h"
#include "services/rpc/server.h"

// The caller sets `components`, and the rest starts as 0.
typedef struct donor {
  catalog *components;
  offer_list offers;
} donor;

// `self` must outlive the server.
rpc_service donor_service(donor *self);

#endif
