#include "services/rpc/ending.h"

#include <openssl/crypto.h>
#include <stdbool.h>
#include <stdlib.h>

void rpc_ending_prepare(void) { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL); }

void rpc_ending_hasten(void) { setenv("grpc.openssl_cleanup_timeout", "0", false); }
