// gshard::compiled. With this macro, each GSHARD_DETAIL_COMPILED in the headers is an explicit instantiation.
#define GSHARD_BUILDING_COMPILED
#include "gshard/gshard.hpp"
