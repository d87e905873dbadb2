#include "gshard/backend/executor.ipp"
