// Lines on standard error. Control characters are escaped, so users' text stays text.
#ifndef SERVICES_BASE_LOG_H
#define SERVICES_BASE_LOG_H

// Names this process at the start of each line, e.g. "stage 1". Call it before starting threads.
void log_set_source(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Writes one line, whole. On a terminal it first clears the line that a progress bar occupies.
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

// The text with its control characters as \xNN, for free().
char *log_escape(const char *text);

#endif
