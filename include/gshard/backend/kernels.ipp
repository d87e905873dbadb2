#pragma once

#include "gshard/backend/platform.hpp"

#ifndef GSHARD_DETAIL_GPU
#include "gshard/backend/cpu/kernel_set.ipp"
#endif
