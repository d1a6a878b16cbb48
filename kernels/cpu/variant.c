#include "kernels/cpu/variant.h"

#define ENTRY(name, arguments) .name = OPERATION(name),
const cpu_operations ISA_NAME(cpu_operations) = {CPU_OPERATIONS(ENTRY)};
