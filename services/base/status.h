// The one error type. A function that can fail returns false and fills its last argument.
#ifndef SERVICES_BASE_STATUS_H
#define SERVICES_BASE_STATUS_H

#include <stdbool.h>

typedef enum status_code {
  STATUS_OK,
  STATUS_INVALID,      // the request is wrong, whatever the state
  STATUS_NOT_FOUND,    // no such component, version, stash or file
  STATUS_EXISTS,       // the name, port or folder is taken
  STATUS_CONFLICT,     // the request does not fit the present state
  STATUS_EXHAUSTED,    // memory, disk or a stated limit
  STATUS_UNSUPPORTED,  // this build or machine cannot do it
  STATUS_UNAVAILABLE,  // the other side cannot be reached
  STATUS_DEADLINE,
  STATUS_CANCELLED,
  STATUS_DAMAGED,  // stored bytes fail their checks
  STATUS_INTERNAL,
  STATUS_UNAUTHENTICATED,  // one side does not accept the other's token or certificate
  STATUS_DENIED,           // the token is read-only
} status_code;

enum { STATUS_MESSAGE_BYTES = 1024 };

typedef struct status {
  status_code code;
  char message[STATUS_MESSAGE_BYTES];  // names the thing and the cause
} status;

void status_set(status *error, status_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Sets "MESSAGE: what errno says", with the code that suits errno.
void status_set_errno(status *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Puts "CONTEXT: " before the message that `error` holds.
void status_add_context(status *error, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// The same three as expressions that are false, for `return status_fail(...)`. They are macros so
// that compilers and analyzers see the value.
#define status_fail(...) (status_set(__VA_ARGS__), status_false())
#define status_fail_errno(...) (status_set_errno(__VA_ARGS__), status_false())
#define status_wrap(...) (status_add_context(__VA_ARGS__), status_false())
static inline bool status_false(void) { return false; }

#endif
