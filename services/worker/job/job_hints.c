#include "services/worker/job/job_hints.h"

#include "services/base/keys.h"
#include "services/base/memory.h"

enum { MAX_FOREIGN_NAMES = 4 };

// Mostly the names of transformers' Trainer, TRL and PEFT.
static const struct {
  const char *ours, *theirs[MAX_FOREIGN_NAMES + 1];
} hints[] = {
    {"model.path", {"model", "model.name", "model_name_or_path", "base_model"}},
    {"model.context", {"max_length", "max_seq_length", "block_size"}},
    {"data.text", {"data", "data.path", "data.train", "dataset"}},
    {"lora.rank", {"lora", "lora.r", "lora_r"}},
    {"lora.targets", {"lora.target_modules"}},
    {"out", {"output_dir"}},
    {"steps", {"max_steps"}},
    {"epochs", {"num_train_epochs", "num_epochs"}},
    {"micro_batch", {"batch_size", "per_device_train_batch_size"}},
    {"step_every", {"gradient_accumulation_steps"}},
    {"optimizer.lr", {"lr", "learning_rate"}},
    {"optimizer.weight_decay", {"weight_decay"}},
    {"lr_schedule.warmup_steps", {"warmup_steps", "warmup"}},
    {"clip_norm", {"max_grad_norm"}},
};

bool job_refuse_foreign_keys(const json_t *document, status *error) {
  for (size_t i = 0; i < ARRAY_LENGTH(hints); i++) {
    for (const char *const *name = hints[i].theirs; *name; name++) {
      const json_t *value = keys_lookup(document, *name);
      if (!value || json_is_object(value) || json_is_array(value)) continue;
      return status_fail(error, STATUS_INVALID, "'%s' is not a key; did you mean '%s'?", *name,
                         hints[i].ours);
    }
  }
  return true;
}
