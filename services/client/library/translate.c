#include "services/client/library/translate.h"

#include "services/base/memory.h"
#include "services/rpc/tensors.h"

static char *text_or_empty(const char *text) { return (char *)(text ? text : ""); }

static ProtobufCBinaryData to_binary(wp_bytes bytes) {
  return (ProtobufCBinaryData){bytes.size, (uint8_t *)bytes.data};
}

static wp_bytes from_binary(ProtobufCBinaryData bytes) { return (wp_bytes){bytes.data, bytes.len}; }

PbDefinition translate_definition(const wp_settings *settings, const layout *tensors) {
  PbDefinition message = PB_DEFINITION__INIT;
  message.tensors = tensors_from_layout(tensors);
  message.n_tensors = tensors->count;
  message.optimizer = text_or_empty(settings->optimizer);
  message.lr_schedule = text_or_empty(settings->lr_schedule);
  message.clip_norm = settings->clip_norm;
  message.gap_aware = settings->gap_aware;
  message.durability = (PbDurability)settings->durability;
  message.commit_seconds = settings->commit_seconds;
  message.manual_commits = settings->manual_commits;
  message.window = settings->window;
  message.independent = settings->independent;
  message.max_staleness = settings->max_staleness;
  message.client_steps = settings->client_steps;
  message.metadata = to_binary(settings->metadata);
  return message;
}

wp_settings translate_settings(const PbDefinition *definition) {
  return (wp_settings){
      .optimizer = definition->optimizer,
      .lr_schedule = definition->lr_schedule,
      .clip_norm = definition->clip_norm,
      .gap_aware = definition->gap_aware,
      .durability = (wp_durability)definition->durability,
      .commit_seconds = definition->commit_seconds,
      .manual_commits = definition->manual_commits,
      .window = definition->window,
      .independent = definition->independent,
      .max_staleness = definition->max_staleness,
      .client_steps = definition->client_steps,
      .metadata = from_binary(definition->metadata),
  };
}

wp_tensor translate_tensor(const char *name, const int64_t *shape, size_t rank) {
  wp_tensor tensor = {.name = name, .rank = (uint32_t)MINIMUM(rank, WP_MAX_RANK)};
  for (uint32_t i = 0; i < tensor.rank; i++) tensor.shape[i] = shape[i];
  return tensor;
}

wp_tensor *translate_tensors(const PbDefinition *definition) {
  wp_tensor *list = memory_new(wp_tensor, definition->n_tensors);
  for (size_t i = 0; i < definition->n_tensors; i++) {
    const PbTensor *tensor = definition->tensors[i];
    list[i] = translate_tensor(tensor->name, tensor->shape, tensor->n_shape);
  }
  return list;
}

PbView translate_view(wp_dtype type, const wp_prediction *prediction) {
  PbView view = PB_VIEW__INIT;
  view.dtype = (PbDtype)type;
  view.ahead = prediction->ahead;
  view.predictor = (PbPredictor)prediction->predictor;
  view.nag = prediction->nag;
  return view;
}

PbDeclaredStash **translate_declared(const wp_declared *declared, size_t count) {
  typedef struct entry {
    PbDeclaredStash stash;
    PbView view;
  } entry;
  PbDeclaredStash **list = (PbDeclaredStash **)memory_zeroed(count, sizeof(void *) + sizeof(entry));
  entry *entries = (entry *)(list + count);
  for (size_t i = 0; i < count; i++) {
    entries[i] = (entry){PB_DECLARED_STASH__INIT,
                         translate_view(declared[i].dtype, &declared[i].prediction)};
    list[i] = &entries[i].stash;
    list[i]->view = &entries[i].view;
    list[i]->until_version = declared[i].until_version;
  }
  return list;
}

PbCommitOptions *translate_commit_options(const wp_commit_options *options,
                                          PbCommitOptions *storage) {
  if (!options) return NULL;
  pb_commit_options__init(storage);
  if (options->has_tag) storage->label_case = PB_COMMIT_OPTIONS__LABEL_TAG;
  storage->tag = options->tag;
  storage->keep = options->keep;
  storage->metadata = to_binary(options->metadata);
  return storage;
}

wp_commit_info translate_commit_info(const PbCommitInfo *info) {
  return (wp_commit_info){info->tag,       info->version,      info->keep,
                          info->automatic, info->unix_seconds, from_binary(info->metadata)};
}
