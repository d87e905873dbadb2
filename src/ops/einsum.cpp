#include "gshard/ops/einsum.ipp"
#include "gshard/ops/impl/contraction.ipp"
