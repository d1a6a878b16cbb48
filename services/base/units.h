// Large numbers, for people: printf("%s", units_bytes(size).text).
#ifndef SERVICES_BASE_UNITS_H
#define SERVICES_BASE_UNITS_H

#include <stdio.h>

typedef struct units_text {
  char text[32];
} units_text;

static inline units_text units_scale(double number, double base, const char *const units[5]) {
  int power = 0;
  for (; power < 4 && number >= base; power++) number /= base;
  units_text shown;
  snprintf(shown.text, sizeof shown.text, "%.*f%s", power > 0, number, units[power]);
  return shown;
}

static inline units_text units_count(double number) {
  return units_scale(number, 1000, (const char *const[]){"", "K", "M", "B", "T"});
}

static inline units_text units_bytes(double number) {
  return units_scale(number, 1024, (const char *const[]){"B", "KiB", "MiB", "GiB", "TiB"});
}

#endif
