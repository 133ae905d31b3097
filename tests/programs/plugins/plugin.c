// A library that is not on the search path.
#include "../keep.h"
STEP(plugin)
