#include "gshard/backend/map.ipp"
#include "gshard/backend/copy.ipp"
