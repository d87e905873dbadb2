#include "gshard/backend/kernels.ipp"
