#pragma once

#include <gshard/gshard.hpp>

struct dev : gshard::axis<"dev"> {};
using Mesh = gshard::mesh<dev>;
using matrix = gshard::sharded_tensor<float, Mesh, gshard::spec<dev, gshard::whole>>;

float sum_of_gram_matrix(const matrix& m);
