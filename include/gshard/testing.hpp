#pragma once

// gshard.hpp, and checks for a user's own functions.

#include "gshard/gshard.hpp"
#include "gshard/testing/checks.hpp"
