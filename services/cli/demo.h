// The built-in job: a small GPT-2 that learns Weighpoint's own sources in about a minute.
#ifndef SERVICES_CLI_DEMO_H
#define SERVICES_CLI_DEMO_H

#include "services/base/buffer.h"
#include "services/cli/overrides.h"

// Adds what makes a whole job of the user's overrides, leaving out whatever would not suit them.
// If they name no text, the job's is a file in `out`, and *text gets the bytes to write there
// unless the file exists already.
bool demo_complete(overrides *settings, buffer **text, status *error);

#endif
