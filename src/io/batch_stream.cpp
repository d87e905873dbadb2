#include "gshard/io/batch_stream.ipp"
#include "gshard/io/shuffle.ipp"
