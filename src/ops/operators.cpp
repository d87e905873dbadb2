#include "gshard/ops/broadcast.ipp"
#include "gshard/ops/custom_operation.ipp"
#include "gshard/ops/impl/elementwise.ipp"
#include "gshard/ops/impl/operator_functors.hpp"
#include "gshard/ops/local_map.ipp"
#include "gshard/ops/operation.ipp"

#include "../instantiate.hpp"

namespace gshard::detail {

GSHARD_FOR_ACCUMULATORS(constant)

GSHARD_EACH_NUMBER_ACCUMULATOR(GSHARD_BINARY, add_op)
GSHARD_EACH_NUMBER_ACCUMULATOR(GSHARD_BINARY, subtract_op)
GSHARD_EACH_NUMBER_ACCUMULATOR(GSHARD_BINARY, multiply_op)
GSHARD_EACH_NUMBER_ACCUMULATOR(GSHARD_BINARY, divide_op)
GSHARD_EACH_NUMBER_ACCUMULATOR(GSHARD_BINARY, minimum_op)
GSHARD_EACH_NUMBER_ACCUMULATOR(GSHARD_BINARY, maximum_op)
GSHARD_EACH_NUMBER_ACCUMULATOR(GSHARD_UNARY, negate_op)

GSHARD_EACH_ACCUMULATOR(GSHARD_COMPARISON, std::equal_to<>)
GSHARD_EACH_ACCUMULATOR(GSHARD_COMPARISON, std::not_equal_to<>)
GSHARD_EACH_NUMBER_ACCUMULATOR(GSHARD_COMPARISON, std::less<>)
GSHARD_EACH_NUMBER_ACCUMULATOR(GSHARD_COMPARISON, std::less_equal<>)
GSHARD_EACH_NUMBER_ACCUMULATOR(GSHARD_COMPARISON, std::greater<>)
GSHARD_EACH_NUMBER_ACCUMULATOR(GSHARD_COMPARISON, std::greater_equal<>)
GSHARD_COMPARISON(std::logical_and<>, boolean, bool, )
GSHARD_COMPARISON(std::logical_or<>, boolean, bool, )
GSHARD_TEST(std::logical_not<>, boolean, bool, )

#define GSHARD_CLAMP(x, id, A, ...) GSHARD_INSTANTIATE(elementwise_of<clamp_op, A, A, A, A>)
GSHARD_EACH_NUMBER_ACCUMULATOR(GSHARD_CLAMP, )

#define GSHARD_SELECT(x, id, A, ...) GSHARD_INSTANTIATE(elementwise_of<select_op, A, bool, A, A>)
GSHARD_EACH_ACCUMULATOR(GSHARD_SELECT, )

#define GSHARD_CAST(To, id, From, ...) GSHARD_INSTANTIATE(elementwise_of<identity_op, To, From>)
GSHARD_EACH_ACCUMULATOR(GSHARD_CAST, float)
GSHARD_EACH_ACCUMULATOR(GSHARD_CAST, double)
GSHARD_EACH_ACCUMULATOR(GSHARD_CAST, bool)
#define GSHARD_CAST_TO_INTEGER(x, id, To, ...) GSHARD_EACH_FLOAT_ACCUMULATOR(GSHARD_SATURATE, To)
#define GSHARD_SATURATE(To, id, From, ...) GSHARD_INSTANTIATE(elementwise_of<saturate_op<To>, accumulator_t<To>, From>)
GSHARD_DETAIL_INTEGER_TYPES(GSHARD_CAST_TO_INTEGER, )
#define GSHARD_CAST_FROM_INTEGERS(To) \
  GSHARD_CAST(To, i32, std::int32_t, ) GSHARD_CAST(To, i64, std::int64_t, ) GSHARD_CAST(To, boolean, bool, )
GSHARD_CAST_FROM_INTEGERS(std::int32_t)
GSHARD_CAST_FROM_INTEGERS(std::int64_t)

}  // namespace gshard::detail
