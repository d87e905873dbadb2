#include "gshard/perf/draw.ipp"
