// The public structs as the API's messages, and back. Results point into what they were made from.
#ifndef SERVICES_CLIENT_LIBRARY_TRANSLATE_H
#define SERVICES_CLIENT_LIBRARY_TRANSLATE_H

#include "proto/parameters.pb-c.h"
#include "services/base/layout.h"
#include "services/client/weighpoint.h"

// The caller frees its `tensors`.
PbDefinition translate_definition(const wp_settings *settings, const layout *tensors);
wp_settings translate_settings(const PbDefinition *definition);

// With no data. The list is for free().
wp_tensor translate_tensor(const char *name, const int64_t *shape, size_t rank);
wp_tensor *translate_tensors(const PbDefinition *definition);

PbView translate_view(wp_dtype type, const wp_prediction *prediction);

// One allocation, for free().
PbDeclaredStash **translate_declared(const wp_declared *declared, size_t count);

// Returns `storage`, or NULL for no options.
PbCommitOptions *translate_commit_options(const wp_commit_options *options,
                                          PbCommitOptions *storage);
wp_commit_info translate_commit_info(const PbCommitInfo *info);

#endif
