#include "gshard/backend/packing.ipp"
#include "gshard/core/packed.ipp"
#include "gshard/ops/pack.ipp"
