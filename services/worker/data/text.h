// A file's bytes as tokens. Training rows start anywhere in it, and held-out ones tile their part.
#ifndef SERVICES_WORKER_DATA_TEXT_H
#define SERVICES_WORKER_DATA_TEXT_H

#include "services/worker/data/dataset.h"

dataset *text_open(const dataset_options *options, status *error);

#endif
