#include "services/rpc/reflection.h"

#include <jansson.h>
#include <pthread.h>
#include <stdlib.h>

#include "proto/api_descriptors.h"
#include "proto/grpc/outline.pb-c.h"
#include "proto/grpc/reflection/v1alpha/reflection.pb-c.h"
#include "services/base/memory.h"
#include "services/rpc/core.h"
#include "services/rpc/message.h"

#define QUESTION(name) PB_SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name
#define ANSWER(name) PB_SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##name

// Made on first use, and constant from then on.
static struct {
  PbOutlineSet *set;
  PbOutlineFile **outlines;  // [set->n_files]
  json_t *files, *symbols;   // from a name to its file's position in the set
} api;

// Returns the full name, for free().
static char *index_scope(const char *scope, const char *name, size_t file) {
  char *full = memory_format("%s.%s", scope, name);
  json_object_set_new(api.symbols, full, json_integer((json_int_t)file));
  return full;
}

static void index_members(const char *scope, PbOutlineMember **members, size_t count, size_t file) {
  for (size_t i = 0; i < count; i++) free(index_scope(scope, members[i]->name, file));
}

static void index_groups(const char *scope, PbOutlineGroup **groups, size_t count, size_t file) {
  for (size_t i = 0; i < count; i++) {
    char *full = index_scope(scope, groups[i]->name, file);
    index_members(full, groups[i]->members, groups[i]->n_members, file);
    free(full);
  }
}

// An enum's values are also names of the scope around it.
static void index_enums(const char *scope, PbOutlineGroup **enums, size_t count, size_t file) {
  index_groups(scope, enums, count, file);
  for (size_t i = 0; i < count; i++) {
    index_members(scope, enums[i]->members, enums[i]->n_members, file);
  }
}

static void index_messages(const char *scope, PbOutlineMessage **all, size_t count, size_t file) {
  for (size_t i = 0; i < count; i++) {
    const PbOutlineMessage *each = all[i];
    char *full = index_scope(scope, each->name, file);
    index_members(full, each->fields, each->n_fields, file);
    index_members(full, each->oneofs, each->n_oneofs, file);
    index_enums(full, each->enums, each->n_enums, file);
    index_messages(full, each->messages, each->n_messages, file);
    free(full);
  }
}

static void index_api(void) {
  api.set = pb_outline_set__unpack(NULL, sizeof api_descriptors, api_descriptors);
  api.outlines = memory_new(PbOutlineFile *, api.set->n_files);
  api.files = json_object();
  api.symbols = json_object();
  for (size_t i = 0; i < api.set->n_files; i++) {
    ProtobufCBinaryData bytes = api.set->files[i];
    PbOutlineFile *file = api.outlines[i] = pb_outline_file__unpack(NULL, bytes.len, bytes.data);
    json_object_set_new(api.files, file->name, json_integer((json_int_t)i));
    index_messages(file->package, file->messages, file->n_messages, i);
    index_enums(file->package, file->enums, file->n_enums, i);
    index_groups(file->package, file->services, file->n_services, i);
  }
}

// Adds a file and all that it imports, each once.
static void add_file(PbFileDescriptorResponse *answer, const json_t *position) {
  size_t file = (size_t)json_integer_value(position);
  for (size_t i = 0; i < answer->n_file_descriptor_proto; i++) {
    if (answer->file_descriptor_proto[i].data == api.set->files[file].data) return;
  }
  memory_append(answer->file_descriptor_proto, answer->n_file_descriptor_proto) =
      api.set->files[file];
  for (size_t i = 0; i < api.outlines[file]->n_imports; i++) {
    add_file(answer, json_object_get(api.files, api.outlines[file]->imports[i]));
  }
}

typedef struct exchange {
  rpc_call *call;
  const PbServerReflectionRequest *question;
} exchange;

static bool send_answer(const exchange *self, PbServerReflectionResponse__MessageResponseCase kind,
                        void *answer, status *error) {
  PbServerReflectionResponse response = PB_SERVER_REFLECTION_RESPONSE__INIT;
  response.valid_host = self->question->host;
  response.original_request = (PbServerReflectionRequest *)self->question;
  response.message_response_case = kind;
  response.error_response = answer;  // a union of pointers
  return rpc_send(self->call, &response.base, (rpc_data){0}, false, error);
}

static bool send_not_found(const exchange *self, const char *kind, const char *name,
                           status *error) {
  PbErrorResponse answer = PB_ERROR_RESPONSE__INIT;
  answer.error_code = core_code_to_grpc(STATUS_NOT_FOUND);
  answer.error_message = memory_format("there is no %s '%s'", kind, name);
  bool ok = send_answer(self, ANSWER(ERROR_RESPONSE), &answer, error);
  free(answer.error_message);
  return ok;
}

static bool send_files(const exchange *self, const json_t *index, const char *kind,
                       const char *name, status *error) {
  const json_t *position = json_object_get(index, name);
  if (!position) return send_not_found(self, kind, name, error);
  PbFileDescriptorResponse answer = PB_FILE_DESCRIPTOR_RESPONSE__INIT;
  add_file(&answer, position);
  bool ok = send_answer(self, ANSWER(FILE_DESCRIPTOR_RESPONSE), &answer, error);
  free(answer.file_descriptor_proto);
  return ok;
}

// The API has no extensions.
static bool send_extensions(const exchange *self, char *type, status *error) {
  if (!json_object_get(api.symbols, type)) return send_not_found(self, "type", type, error);
  PbExtensionNumberResponse answer = PB_EXTENSION_NUMBER_RESPONSE__INIT;
  answer.base_type_name = type;
  return send_answer(self, ANSWER(ALL_EXTENSION_NUMBERS_RESPONSE), &answer, error);
}

static bool send_services(const exchange *self, const rpc_service *offered, status *error) {
  PbListServiceResponse answer = PB_LIST_SERVICE_RESPONSE__INIT;
  while (offered[answer.n_service].descriptor) answer.n_service++;
  answer.service =
      (PbServiceResponse **)rpc_new_list(&pb_service_response__descriptor, answer.n_service);
  for (size_t i = 0; i < answer.n_service; i++) {
    answer.service[i]->name = (char *)offered[i].descriptor->name;
  }
  bool ok = send_answer(self, ANSWER(LIST_SERVICES_RESPONSE), &answer, error);
  free((void *)answer.service);
  return ok;
}

static bool answer_question(const rpc_service *offered, rpc_call *call,
                            const PbServerReflectionRequest *question, status *error) {
  exchange self = {call, question};
  switch (question->message_request_case) {
    case QUESTION(FILE_BY_FILENAME):
      return send_files(&self, api.files, "file", question->file_by_filename, error);
    case QUESTION(FILE_CONTAINING_SYMBOL):
      return send_files(&self, api.symbols, "symbol", question->file_containing_symbol, error);
    case QUESTION(FILE_CONTAINING_EXTENSION):
      return send_not_found(&self, "extension of",
                            question->file_containing_extension->containing_type, error);
    case QUESTION(ALL_EXTENSION_NUMBERS_OF_TYPE):
      return send_extensions(&self, question->all_extension_numbers_of_type, error);
    case QUESTION(LIST_SERVICES):
      return send_services(&self, offered, error);
    default:
      return status_fail(error, STATUS_INVALID, "the reflection request asks for nothing");
  }
}

static bool serve_questions(void *offered, rpc_call *call, const void *first, status *error) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, index_api);
  bool ok = answer_question(offered, call, first, error);
  while (ok) {
    PbServerReflectionRequest *next;
    ok = rpc_receive_next(call, &pb_server_reflection_request__descriptor, (void *)&next, error);
    if (!next) break;
    ok = answer_question(offered, call, next, error);
    rpc_free(next);
  }
  return ok;
}

static const rpc_method methods[] = {{"ServerReflectionInfo", serve_questions, RPC_READERS}, {0}};

rpc_service reflection_service(rpc_service *offered) {
  return (rpc_service){&pb_server_reflection__descriptor, methods, offered};
}

rpc_service reflection_alpha_service(rpc_service *offered) {
  return (rpc_service){&grpc__reflection__v1alpha__server_reflection__descriptor, methods, offered};
}
