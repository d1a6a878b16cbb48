// --help, from the tables that the parsers use.
#ifndef SERVICES_CLI_HELP_H
#define SERVICES_CLI_HELP_H

#include "services/cli/command.h"

void help_print(const command *chosen);

#endif
