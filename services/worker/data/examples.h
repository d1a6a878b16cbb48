// Examples in a model's own tokens. They are laid into rows once, and each epoch has every row
// once, in an order of its own.
#ifndef SERVICES_WORKER_DATA_EXAMPLES_H
#define SERVICES_WORKER_DATA_EXAMPLES_H

#include "services/worker/data/dataset.h"

dataset *examples_open(const dataset_options *options, status *error);

#endif
