#include "services/base/pool.h"
