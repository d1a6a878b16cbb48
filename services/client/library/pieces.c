// Copies between a caller's own tensors and memory that travels in place.
#include "services/client/library/connection.h"
#include "services/client/library/process.h"
#include "services/rpc/copy.h"

static pool *threads_of(const wp_service *service) {
  return process_is_forked() ? NULL : service->threads;
}

void wp_gather(wp_service *service, const struct iovec *pieces, size_t count, void *run) {
  rpc_gather(threads_of(service), run, (rpc_data){pieces, count});
}

void wp_scatter(wp_service *service, const struct iovec *pieces, size_t count, const void *run) {
  rpc_scatter(threads_of(service), (rpc_data){pieces, count}, run);
}

bool wp_equal(wp_service *service, const struct iovec *pieces, size_t count, const void *run) {
  return rpc_match(threads_of(service), (rpc_data){pieces, count}, run);
}
