#include "services/cli/log_relay.h"

#include <dirent.h>
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "services/base/clock.h"
#include "services/base/log.h"
#include "services/base/memory.h"

#define PIPE_VARIABLE "WEIGHPOINT_LOG_PIPE"  // the inode of a relay's pipe
#define OPTION "--log"

enum { MAX_LINE_BYTES = 64 << 10 };
static const double FLUSH_SECONDS = 5;

static bool is_record(const char *line) {
  json_t *value = json_loads(line, 0, NULL);
  const char *text;
  bool fits = value && !json_unpack(value, "{ss ss ss ss!}", "time", &text, "level", &text,
                                    "source", &text, "message", &text);
  json_decref(value);
  return fits;
}

// gRPC begins its lines with the level's letter and the date, as in "E0102 ".
static log_level level_of(const char *line) {
  if (strspn(line + 1, "0123456789") != 4) return LOG_WARNING;
  if (*line == 'I') return LOG_INFO;
  return strchr("EF", *line) ? LOG_ERROR : LOG_WARNING;
}

// A record may follow text that has not ended its line.
static void pass_on(char *line) {
  char *start = strstr(line, LOG_RECORD_START);
  char *record = start && is_record(start) ? memory_format("%s\n", start) : NULL;
  if (record) *start = '\0';
  if (*line) log_record(level_of(line), "stderr", line);
  if (record) fputs(record, stderr);
  free(record);
}

// They would hold a run's lock, or keep the reader of standard output waiting.
static void close_others(void) {
  DIR *listing = opendir("/proc/self/fd");
  for (const struct dirent *entry; listing && (entry = readdir(listing));) {
    int descriptor = (int)strtol(entry->d_name, NULL, 10);
    if (descriptor > STDERR_FILENO && descriptor != dirfd(listing)) close(descriptor);
  }
  if (listing) closedir(listing);
  close(STDOUT_FILENO);
}

// It ends with its last writer, and not on a signal that those have yet to tell of.
static _Noreturn void relay(int source) {
  static char line[MAX_LINE_BYTES];
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, NULL);
  prctl(PR_SET_NAME, "weighpoint-log");
  dup2(source, STDIN_FILENO);
  close_others();
  size_t length = 0;
  for (int byte = 0; byte != EOF;) {
    byte = getchar();
    bool ends = byte == EOF || byte == '\n' || byte == '\r' || byte == '\0';
    if (!ends) line[length++] = (char)byte;
    if (!ends && length < sizeof line - 1) continue;
    line[length] = '\0';
    pass_on(line);
    length = 0;
  }
  _exit(EXIT_SUCCESS);
}

static unsigned long long own_inode(void) {
  struct stat info;
  return !fstat(STDERR_FILENO, &info) && S_ISFIFO(info.st_mode) ? info.st_ino : 0;
}

static bool has_relay(void) {
  const char *inode = getenv(PIPE_VARIABLE);
  return inode && strtoull(inode, NULL, 10) == own_inode();
}

static bool start(status *error) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC)) return status_fail_errno(error, "cannot create a pipe");
  pid_t pid = fork();
  if (pid == 0) {
    close(ends[1]);
    relay(ends[0]);
  }
  bool ok = pid > 0 || status_fail_errno(error, "cannot start the process that writes the log");
  if (ok) dup2(ends[1], STDERR_FILENO);
  close(ends[0]);
  close(ends[1]);
  char inode[32];
  snprintf(inode, sizeof inode, "%llu", own_inode());
  if (ok) setenv(PIPE_VARIABLE, inode, true);
  return ok;
}

// The last one's value, or NULL.
static const char *take_option(char **words) {
  const char *value = NULL;
  char **kept = words;
  for (; *words; words++) {
    if (!strncmp(*words, OPTION "=", strlen(OPTION "="))) {
      value = *words + strlen(OPTION "=");
    } else if (!strcmp(*words, OPTION)) {
      value = words[1] ? *++words : "";
    } else {
      *kept++ = *words;
    }
  }
  *kept = NULL;
  return value;
}

bool log_relay_start(char **words, status *error) {
  const char *option = take_option(words);
  const char *format = option ? option : getenv(LOG_VARIABLE);
  if (!option && (!format || !*format)) return true;
  if (strcmp(format, "text") != 0 && strcmp(format, "json") != 0) {
    return status_fail(error, STATUS_INVALID, "%s must be text or json, not '%s'",
                       option ? OPTION : "$" LOG_VARIABLE, format);
  }
  if (option) setenv(LOG_VARIABLE, option, true);
  bool is_open = fcntl(STDERR_FILENO, F_GETFD) >= 0;
  return !log_is_json() || !is_open || has_relay() || start(error);
}

// The relay reads only when it has written all that it had, so the second empty line shows that.
void log_relay_flush(void) {
  double deadline = clock_seconds() + FLUSH_SECONDS;
  for (int round = 0; round < 2 && has_relay(); round++) {
    fputc('\n', stderr);
    int unread = 0;
    while (!ioctl(STDERR_FILENO, FIONREAD, &unread) && unread && clock_seconds() < deadline) {
      usleep(1000);
    }
  }
}
