#include "services/worker/job/job_tuning.h"

#include <string.h>

#include "services/base/keys.h"
#include "services/worker/data/hub.h"
#include "services/worker/job/job_document.h"
#include "services/worker/models/folder.h"

static const char *text_of(const json_t *document, const char *name, const char *otherwise) {
  const char *text = json_string_value(keys_lookup(document, name));
  return text ? text : otherwise;
}

bool job_is_fine_tuning(const json_t *document) {
  const char *model = text_of(document, "model.path", NULL);
  return model && strcmp(text_of(document, "data.format", ""), "bytes") != 0 &&
         (hub_is_name(model) || folder_has_tokenizer(model));
}

// Length, rate and clipping are the defaults of transformers' Trainer. A step is four rows, which
// are as long as suits the data. With no warm-up the schedule is sync, in which stages would wait
// for each other at every step.
void job_default_fine_tuning(json_t *document) {
  if (!job_is_fine_tuning(document)) return;
  bool has_tasks = keys_lookup(document, "tasks");  // and so neither epochs nor a pipeline
  if (!has_tasks && !keys_lookup(document, "steps"))
    job_document_default(document, "epochs", json_integer(3));
  job_document_default(document, "micro_batch", json_integer(1));
  if (!has_tasks && !keys_lookup(document, "pipeline.layers") &&
      !keys_lookup(document, "pipeline.placement"))
    job_document_default(document, "pipeline.stages", json_integer(1));
  job_document_default(document, "clip_norm", json_integer(1));
  if (strstr(text_of(document, "optimizer.type", "adamw"), "adam")) {
    bool adapts = json_number_value(keys_lookup(document, "lora.rank")) > 0;
    job_document_default(document, "optimizer.lr", json_real(adapts ? 5e-4 : 5e-5));
  }
  job_document_default(document, "lr_schedule.type", json_string("linear"));
}
