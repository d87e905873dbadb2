#include "gshard/train/custom_vjp.ipp"
#include "gshard/train/global_norm.ipp"
#include "gshard/train/remat.ipp"
#include "gshard/train/value_and_grad.ipp"
