#include "gshard/testing/checks.ipp"
