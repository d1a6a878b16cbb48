// The report: one HTML file with runs' data, and the script in page/ that draws it.
#ifndef SERVICES_REPORT_HTML_H
#define SERVICES_REPORT_HTML_H

#include <stdio.h>

#include "services/base/status.h"

#define HTML_BEGINNING "<!doctype html>\n<!-- weighpoint report -->\n"

// What it leaves out of damaged files is logged, and said on the page.
bool html_write(FILE *stream, char *const *folders, size_t count, status *error);

#endif
