// Calls to a real service: each is a byte for its method and a piece with its request.
#include <assert.h>
#include <stdlib.h>

#include "services/base/memory.h"
#include "services/client/client.h"
#include "services/parameter/service.h"
#include "tests/fuzz/input.h"
#include "tests/support/check.h"

static const double PATIENCE_SECONDS = 0.05;  // for calls that wait for others

// LoadFromPeers is not among them, since it would call the addresses that it is given.
static const ProtobufCMessageDescriptor *const requests[] = {
    &pb_create_request__descriptor,     &pb_describe_request__descriptor,
    &pb_delete_request__descriptor,     &pb_pull_request__descriptor,
    &pb_push_request__descriptor,       &pb_measure_request__descriptor,
    &pb_step_request__descriptor,       &pb_withdraw_request__descriptor,
    &pb_release_request__descriptor,    &pb_commit_request__descriptor,
    &pb_rewind_request__descriptor,     &pb_get_state_request__descriptor,
    &pb_set_state_request__descriptor,  &pb_watch_request__descriptor,
    &pb_pull_model_request__descriptor, &pb_join_request__descriptor,
    &pb_exchange_request__descriptor};

static service *server;
static client *connection;

static void finish(void) {
  client_destroy(connection);
  service_stop(server, &(status){0});
}

static void start(void) {
  service_options options = {.data = input_folder(), .listen = "127.0.0.1:0", .threads = 1};
  assert_ok(server = service_start(&options, &error));
  connection = client_create(&(client_options){service_address(server), .no_shared_memory = true});
  if (atexit(finish)) abort();
}

static bool is_small(const ProtobufCMessage *message) {
  void **state = rpc_field(message, "state");
  void **definition = rpc_field(state && *state ? *state : message, "definition");
  return !definition || input_is_small(*definition);
}

// Whatever came before, the service must still list and delete all that it has.
static void delete_all(void) {
  PbListRequest list = PB_LIST_REQUEST__INIT;
  PbListResponse *all;
  assert_ok(client_call(connection, &(client_request){&list}, (void *)&all, &error));
  for (size_t i = 0; i < all->n_components; i++) {
    PbDeleteRequest request = PB_DELETE_REQUEST__INIT;
    request.component = all->components[i]->name;
    assert_ok(client_call(connection, &(client_request){&request}, NULL, &error) ||
              error.code == STATUS_NOT_FOUND);
  }
  rpc_free(all);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!server) start();
  for (input rest = {data, size}; rest.size;) {
    size_t method = input_number(&rest, 1) % ARRAY_LENGTH(requests);
    input bytes = input_piece(&rest);
    ProtobufCMessage *message =
        protobuf_c_message_unpack(requests[method], NULL, bytes.size, bytes.data);
    status error = {0};
    if (message && is_small(message)) {
      client_request request = {message, .limits.timeout_seconds = PATIENCE_SECONDS};
      client_call(connection, &request, NULL, &error);
    }
    assert(error.code != STATUS_DAMAGED);
    rpc_free(message);
  }
  delete_all();
  return 0;
}
