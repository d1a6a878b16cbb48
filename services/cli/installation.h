// What a package keeps around the program, which is in its folder bin/.
#ifndef SERVICES_CLI_INSTALLATION_H
#define SERVICES_CLI_INSTALLATION_H

// The full path of something in the package, which the caller frees; NULL if it is not there.
char *installation_find(const char *name);

// Lets any Python that this process starts import the archive's Python packages.
void installation_offer_python(void);

#endif
