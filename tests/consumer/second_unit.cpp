#include "model.hpp"

float sum_of_gram_matrix(const matrix& m) { return gshard::item(gshard::sum(gshard::einsum<"ki,kj->ij">(m, m))); }
