#include "services/worker/stage/reporter.h"

#include <stdlib.h>

#include "services/base/memory.h"
#include "services/rpc/message.h"
#include "services/worker/records/vitals.h"

struct reporter {
  crew *crew;
  rpc_channel *channel;
  rpc_call *call;  // from the first report on

  pthread_mutex_t lock;  // for the rest, which the server's threads share
  uint64_t generation;
  statistics *collected;
};

reporter *reporter_create(crew *threads) {
  reporter *self = memory_new(reporter, 1);
  self->crew = threads;
  return self;
}

void reporter_destroy(reporter *self) {
  if (!self) return;
  rpc_close(self->call);
  rpc_channel_destroy(self->channel);
  statistics_close(self->collected);
  free(self);
}

static bool take(reporter *self, const PbStageReport *report, status *error) {
  pthread_mutex_lock(&self->lock);
  bool is_expected = self->collected && report->generation == self->generation;
  bool ok = is_expected && statistics_add(self->collected, report, error);
  pthread_mutex_unlock(&self->lock);
  if (!is_expected) return status_fail(error, STATUS_CONFLICT, "this rank expects no such report");
  return ok || crew_fail(self->crew, error);
}

static bool serve_report(void *context, rpc_call *call, const void *first, status *error) {
  bool ok = take(context, first, error);
  PbStageReport *next;
  while (ok && (ok = rpc_receive_next(call, &pb_stage_report__descriptor, (void *)&next, error)) &&
         next) {
    ok = take(context, next, error);
    rpc_free(next);
  }
  PbSendResponse response = PB_SEND_RESPONSE__INIT;
  return ok && rpc_send(call, &response.base, (rpc_data){0}, true, error);
}

rpc_service reporter_service(reporter *self) {
  static const rpc_method methods[] = {{"Report", serve_report}, {0}};
  return (rpc_service){&pb_statistics__descriptor, methods, self};
}

void reporter_connect(reporter *self, const char *address, const rpc_credentials *credentials,
                      uint64_t generation) {
  self->channel = rpc_channel_create(address, credentials);
  pthread_mutex_lock(&self->lock);
  self->generation = generation;
  pthread_mutex_unlock(&self->lock);
}

bool reporter_collect(reporter *self, const statistics_options *options, status *error) {
  statistics *opened = statistics_open(options, error);
  pthread_mutex_lock(&self->lock);
  self->collected = opened;
  pthread_mutex_unlock(&self->lock);
  return opened != NULL;
}

// If the writer has refused, it has failed with the cause.
static bool report_break(status *error) {
  status_add_context(error, "lost the link to the stage that writes the statistics");
  if (error->code != STATUS_UNAUTHENTICATED) error->code = STATUS_UNAVAILABLE;
  return false;
}

bool reporter_send(reporter *self, PbStageReport *report, status *error) {
  rpc_limits limits = crew_limits(self->crew);
  if (!self->call)
    self->call = rpc_start(self->channel, &pb_statistics__descriptor, "Report", &limits);
  report->generation = self->generation;
  vitals_note_report(report);
  return rpc_send(self->call, &report->base, (rpc_data){0}, false, error) || report_break(error);
}

bool reporter_finish(reporter *self, status *error) {
  return !self->call || (rpc_send_end(self->call, error) && rpc_receive_end(self->call, error)) ||
         report_break(error);
}
