#include "gshard/core/array.ipp"
#include "gshard/core/leaves.ipp"
#include "gshard/core/tape.ipp"
