#include "gshard/backend/fold.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

#define GSHARD_FOLD(Op, id, T, ...) GSHARD_INSTANTIATE(fold<Op, T>)
GSHARD_EACH_NUMBER(GSHARD_FOLD, add_op)
GSHARD_EACH_NUMBER(GSHARD_FOLD, maximum_op)
GSHARD_INSTANTIATE(fold_dims<add_op>)
GSHARD_INSTANTIATE(fold_dims<maximum_op>)
GSHARD_FOR_FLOATS(sum_squares)

}  // namespace gshard::detail
