#include "services/cli/status_survey.h"

#include "services/base/memory.h"
#include "services/cli/connection.h"
#include "services/worker/records/events.h"

enum { LIVE_PATIENCE_SECONDS = 5 };

static json_t *json_count(uint64_t count) {
  return count <= INT64_MAX ? json_integer((json_int_t)count) : json_real((double)count);
}

static json_t *describe_commits(const PbComponent *component) {
  json_t *list = json_array();
  for (size_t i = 0; i < component->n_commits; i++) {
    const PbCommitInfo *commit = component->commits[i];
    json_array_append_new(
        list,
        json_pack("{so so sb sb sb sI}", "tag", json_count(commit->tag), "version",
                  json_count(commit->version), "keep", commit->keep, "automatic", commit->automatic,
                  "uncopied", commit->uncopied, "unix_seconds", (json_int_t)commit->unix_seconds));
  }
  return list;
}

static json_t *describe_copies(const PbComponent *component) {
  json_t *list = json_array();
  for (size_t i = 0; i < component->n_copies; i++) {
    const PbCopy *copy = component->copies[i];
    json_array_append_new(
        list, json_pack("{so so? so so so?}", "holder", events_text(copy->holder), "version",
                        copy->exists ? json_count(copy->version) : NULL, "steps_behind",
                        json_count(component->version - copy->version), "seconds_behind",
                        json_count(copy->seconds_behind), "problem",
                        *copy->problem ? events_text(copy->problem) : NULL));
  }
  return list;
}

static json_t *describe_component(const PbComponent *component) {
  const struct {
    const char *name;
    uint64_t value;
  } counts[] = {
      {"version", component->version},
      {"generation", component->generation},
      {"parameters", component->elements},
      {"tensors", component->tensor_count},
      {"state_bytes", component->state_bytes},
      {"stashes", component->stash_count},
      {"stash_bytes", component->stash_bytes},
      {"skipped_steps", component->skipped_steps},
      {"durable_version", component->durable_version},
      {"steps_not_durable",
       component->version - MINIMUM(component->durable_version, component->version)},
      {"seconds_not_durable", component->seconds_not_durable},
  };
  json_t *object = json_pack("{so}", "name", events_text(component->name));
  for (size_t i = 0; i < ARRAY_LENGTH(counts); i++) {
    json_object_set_new(object, counts[i].name, json_count(counts[i].value));
  }
  const PbDefinition *definition = component->definition;
  bool is_by_step = definition->durability == PB_DURABILITY__DURABILITY_STEP;
  json_t *optimizer = keys_parse(definition->optimizer, "optimizer", &(status){0});
  json_t *failure = *component->commit_error ? events_text(component->commit_error) : NULL;
  json_object_update_new(object, json_pack("{so? ss so so?}", "optimizer", optimizer, "durability",
                                           is_by_step ? "step" : "commit", "commits",
                                           describe_commits(component), "commit_error", failure));
  json_object_set_new(object, "copies", describe_copies(component));
  return object;
}

static void describe_service(const PbListResponse *response, json_t *result) {
  json_t *list = json_array();
  for (size_t i = 0; i < response->n_components; i++) {
    json_array_append_new(list, describe_component(response->components[i]));
  }
  json_object_set_new(result, "components", list);
  if (*response->leader) json_object_set_new(result, "leader", events_text(response->leader));
  if (*response->leader_error) {
    json_object_set_new(result, "leader_error", events_text(response->leader_error));
  }
}

json_t *status_survey(const char *where, const rpc_credential_files *files, bool is_live,
                      status *failure) {
  json_t *result = json_pack("{so}", "service", events_text(where));
  connection source;
  PbListRequest message = PB_LIST_REQUEST__INIT;
  client_request request = {&message, .limits.timeout_seconds = is_live
                                                                    ? LIVE_PATIENCE_SECONDS
                                                                    : CONNECTION_PATIENCE_SECONDS};
  PbListResponse *response = NULL;
  bool ok = (is_live ? connection_open_running(&source, where, files, failure)
                     : connection_open(&source, where, files, false, failure)) &&
            client_call(source.client, &request, (void *)&response, failure);
  if (connection_close(&source, ok, failure) && response) {
    describe_service(response, result);
  } else {
    json_object_set_new(result, "error", events_text(failure->message));
  }
  rpc_free(response);
  return result;
}
