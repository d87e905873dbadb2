#include "gshard/backend/gemm.ipp"
#include "gshard/backend/convolve.ipp"
