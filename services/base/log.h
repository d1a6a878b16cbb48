// Lines on standard error, as text or, with WEIGHPOINT_LOG=json, as JSON objects. Users' text stays
// text in both.
#ifndef SERVICES_BASE_LOG_H
#define SERVICES_BASE_LOG_H

#include <stdbool.h>
#include <stddef.h>

#define LOG_VARIABLE "WEIGHPOINT_LOG"
#define LOG_RECORD_START "{\"time\":\""

typedef enum log_level { LOG_INFO, LOG_WARNING, LOG_ERROR } log_level;

bool log_is_json(void);

// Names this process in each line, e.g. "stage 1". Call it before starting threads.
void log_set_source(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Writes one line, whole. On a terminal it first clears the line that a progress bar occupies.
void log_at(log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define log_line(...) log_at(LOG_INFO, __VA_ARGS__)
#define log_warning(...) log_at(LOG_WARNING, __VA_ARGS__)

// Writes a line of JSON for any source.
void log_record(log_level level, const char *source, const char *message);

// The text with its control characters as \xNN, for free().
char *log_escape(const char *text);

// The text with the bytes that are not UTF-8 as \xNN, for free().
char *log_repair(const char *text);

#endif
