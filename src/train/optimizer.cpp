#include "gshard/train/optimizer.ipp"
#include "gshard/train/schedule.ipp"
