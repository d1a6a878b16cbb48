// Components whose commits hold a model's buffers, such as batch statistics.
//
// Such a commit's metadata begins with a safetensors file of them. If that has no tensor, the real
// one is too large, and begins the data of the component NAME.buffers in its commit of the same
// tag.
#ifndef SERVICES_CLI_EXPORT_BUFFERS_H
#define SERVICES_CLI_EXPORT_BUFFERS_H

#include "services/cli/export_set.h"
#include "services/cli/export_target.h"

// Whether the newest commit of any of them does.
bool export_buffers_exist(const export_set *set);

// Writes the weights and the buffers of their newest commits of one version, since buffers fit no
// other weights. STATUS_NOT_FOUND if there are none, maybe only as they have just been replaced.
bool export_buffers_write(const export_set *set, const export_target *target, status *error);

#endif
