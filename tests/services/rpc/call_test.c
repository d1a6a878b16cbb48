// Calls over real sockets. The server echoes a parcel's data, or waits, as its number says.
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/link.pb-c.h"
#include "services/base/memory.h"
#include "services/base/random.h"
#include "services/rpc/channel.h"
#include "services/rpc/message.h"
#include "services/rpc/server.h"
#include "tests/support/check.h"

enum { WAIT = -1 };

static atomic_int waiting, abandoned;
static rpc_server *server;
static rpc_channel *channel;

static bool serve(void *context, rpc_call *call, const void *request, status *error) {
  (void)context;
  const PbParcel *message = request;
  if (message->number == WAIT) {
    waiting++;
    while (!rpc_is_abandoned(call)) usleep(1000);
    abandoned++;
    return status_fail(error, STATUS_CANCELLED, "abandoned");
  }
  struct iovec whole = {memory_new(char, (size_t)message->number), (size_t)message->number};
  rpc_data data = {&whole, 1};
  bool ok = rpc_receive_data(call, data, error) && rpc_receive_end(call, error) &&
            rpc_send(call, request, data, true, error);
  free(whole.iov_base);
  return ok;
}

static const rpc_method methods[] = {{"Send", serve}, {0}};
static const rpc_service service = {&pb_link__descriptor, methods};

static bool exchange(rpc_channel *to, int64_t number, rpc_data sent, rpc_data received,
                     rpc_limits limits, status *error) {
  PbParcel message = PB_PARCEL__INIT;
  message.number = number;
  PbParcel *reply = NULL;
  rpc_call *call = rpc_start(to, &pb_link__descriptor, "Send", &limits);
  bool ok = rpc_send(call, &message.base, sent, true, error) &&
            rpc_receive(call, &pb_parcel__descriptor, (void *)&reply, error) &&
            rpc_receive_data(call, received, error) && rpc_receive_end(call, error);
  if (reply) assert_int_equal(reply->number, number);
  rpc_free(reply);
  rpc_close(call);
  return ok;
}

static void data_arrives_whole_however_it_is_cut(void **state) {
  (void)state;
  static const size_t sizes[] = {0, 1, 127, 128, 16384, (1 << 20) + 1, (9 << 20) + 3};
  for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++) {
    size_t size = sizes[i];
    char *sent = memory_new(char, 2 * size + 1);
    char *received = sent + size;
    for (size_t j = 0; j < size; j++) sent[j] = (char)random_bits(i, j);
    size_t cut = size / 3;
    struct iovec out[] = {{sent, cut}, {sent, 0}, {sent + cut, size - cut}};
    struct iovec in[] = {{received, size - cut}, {received + size - cut, cut}};
    assert_ok(exchange(channel, (int64_t)size, (rpc_data){out, 3}, (rpc_data){in, 2},
                       (rpc_limits){0}, &error));
    assert_memory_equal(sent, received, size);
    assert_int_equal(received[size], 0);
    free(sent);
  }
}

static void the_wrong_amount_of_data_is_refused(void **state) {
  (void)state;
  struct iovec large = {memory_new(char, 32 << 20), 32 << 20};
  rpc_data data = {&large, 1};
  assert_refused(STATUS_INVALID, "more tensor data",
                 exchange(channel, 5, data, data, (rpc_limits){0}, &error));
  large.iov_len = 4;
  assert_refused(STATUS_INVALID, "4 bytes of tensor data came, where the tensors hold 5",
                 exchange(channel, 5, data, data, (rpc_limits){0}, &error));
  free(large.iov_base);
}

static void await_abandoned(int count) {
  for (int i = 0; i < 20000 && abandoned < count; i++) usleep(1000);
  assert_int_equal(abandoned, count);
}

static bool has_arrived(void *count) { return waiting > *(int *)count; }

static void a_cancelled_call_ends_on_both_sides(void **state) {
  (void)state;
  int before = waiting;
  rpc_limits limits = {.interrupted = has_arrived, .context = &before};
  assert_refused(STATUS_CANCELLED, "",
                 exchange(channel, WAIT, (rpc_data){0}, (rpc_data){0}, limits, &error));
  await_abandoned(before + 1);
}

// The server reads nothing, so the send is held up by flow control.
static void a_deadline_ends_a_send_that_is_held_up(void **state) {
  (void)state;
  struct iovec large = {memory_new(char, 256 << 20), 256 << 20};
  rpc_limits limits = {.timeout_seconds = 0.5};
  assert_refused(STATUS_DEADLINE, "within 0.5 seconds",
                 exchange(channel, WAIT, (rpc_data){&large, 1}, (rpc_data){0}, limits, &error));
  free(large.iov_base);
  await_abandoned(waiting);
}

static void a_taken_port_and_a_bad_address_are_named(void **state) {
  (void)state;
  assert_refused(STATUS_EXISTS, "already in use",
                 rpc_server_start(rpc_server_address(server), NULL, &service, 1, &error));
  assert_refused(STATUS_INVALID, "HOST:PORT",
                 rpc_server_start("127.0.0.1", NULL, &service, 1, &error));
  assert_refused(STATUS_INVALID, "HOST:PORT",
                 rpc_server_start("127.0.0.1:70000", NULL, &service, 1, &error));
}

static void stopping_a_server_ends_its_calls(void **state) {
  (void)state;
  status failure;
  rpc_server *doomed = rpc_server_start("127.0.0.1:0", NULL, &service, 1, &failure);
  assert_non_null(doomed);
  rpc_channel *to = rpc_channel_create(rpc_server_address(doomed), NULL);
  rpc_call *calls[20];
  PbParcel message = PB_PARCEL__INIT;
  message.number = WAIT;
  int expected = waiting + (int)ARRAY_LENGTH(calls);
  for (size_t i = 0; i < ARRAY_LENGTH(calls); i++) {
    calls[i] = rpc_start(to, &pb_link__descriptor, "Send", &(rpc_limits){0});
    assert_ok(rpc_send(calls[i], &message.base, (rpc_data){0}, true, &error));
  }
  for (int i = 0; i < 20000 && waiting < expected; i++) usleep(1000);
  rpc_server_stop(doomed, 0);
  assert_int_equal(abandoned, expected);
  for (size_t i = 0; i < ARRAY_LENGTH(calls); i++) {
    assert_false(rpc_receive_end(calls[i], &failure));
    rpc_close(calls[i]);
  }
  assert_refused(STATUS_UNAVAILABLE, "cannot reach 127.0.0.1:",
                 exchange(to, 0, (rpc_data){0}, (rpc_data){0}, (rpc_limits){0}, &error));
  rpc_channel_destroy(to);
}

static int set_up(void **state) {
  (void)state;
  status error;
  server = rpc_server_start("127.0.0.1:0", NULL, &service, 1, &error);
  if (server) channel = rpc_channel_create(rpc_server_address(server), NULL);
  return !server;
}

static int tear_down(void **state) {
  (void)state;
  rpc_channel_destroy(channel);
  rpc_server_stop(server, 0);
  return 0;
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(data_arrives_whole_however_it_is_cut),
      cmocka_unit_test(the_wrong_amount_of_data_is_refused),
      cmocka_unit_test(a_cancelled_call_ends_on_both_sides),
      cmocka_unit_test(a_deadline_ends_a_send_that_is_held_up),
      cmocka_unit_test(a_taken_port_and_a_bad_address_are_named),
      cmocka_unit_test(stopping_a_server_ends_its_calls),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
