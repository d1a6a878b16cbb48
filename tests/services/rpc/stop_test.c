// Servers that stop while connections are being made, which gRPC 1.78 does not survive.
#include <arpa/inet.h>
#include <stdlib.h>
#include <unistd.h>

#include "services/base/address.h"
#include "services/base/random.h"
#include "services/rpc/server.h"
#include "tests/support/check.h"

enum { ROUNDS = 400, VISITORS = 4, LONGEST_STAY_MICROSECONDS = 600 };

// HTTP/2's preface and an empty SETTINGS frame, which end a handshake (RFC 9113, section 3.4).
static const char greeting[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0";

static int visit(int port) {
  int visitor = socket(AF_INET, SOCK_STREAM, 0);
  if (visitor < 0) abort();
  struct sockaddr_in to = {AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
  assert_int_equal(connect(visitor, (struct sockaddr *)&to, sizeof to), 0);
  return visitor;
}

static void a_server_stops_at_any_moment_of_a_handshake(void **state) {
  (void)state;
  for (uint64_t round = 0; round < ROUNDS; round++) {
    rpc_server *server;
    assert_ok(server = rpc_server_start("127.0.0.1:0", NULL, NULL, 0, &error));
    address_parts parts;
    assert_true(address_split(rpc_server_address(server), &parts));
    int visitors[VISITORS];
    for (size_t i = 0; i < VISITORS; i++) {
      visitors[i] = visit(parts.port);
      if (random_bits(round, i) % 4) send(visitors[i], greeting, sizeof greeting, MSG_NOSIGNAL);
    }
    usleep(random_bits(round, VISITORS) % LONGEST_STAY_MICROSECONDS);
    rpc_server_stop(server, 0);
    for (size_t i = 0; i < VISITORS; i++) close(visitors[i]);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_server_stops_at_any_moment_of_a_handshake)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
