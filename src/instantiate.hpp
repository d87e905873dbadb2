#pragma once

// Explicit instantiation for the types in the table of elements.

#include "gshard/base/element.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are templates and types

#define GSHARD_INSTANTIATE(...) template decltype(__VA_ARGS__) __VA_ARGS__;

// Each list calls ROW(x, id, type, ...).
#define GSHARD_EACH_FLOAT GSHARD_DETAIL_FLOAT_TYPES
#define GSHARD_EACH_NUMBER GSHARD_DETAIL_NUMBER_TYPES
#define GSHARD_EACH_ELEMENT GSHARD_DETAIL_ELEMENT_TYPES
#define GSHARD_EACH_FLOAT_ACCUMULATOR(ROW, x) ROW(x, f32, float, ) ROW(x, f64, double, )
#define GSHARD_EACH_NUMBER_ACCUMULATOR(ROW, x) \
  GSHARD_EACH_FLOAT_ACCUMULATOR(ROW, x) ROW(x, i32, std::int32_t, ) ROW(x, i64, std::int64_t, )
#define GSHARD_EACH_ACCUMULATOR(ROW, x) GSHARD_EACH_NUMBER_ACCUMULATOR(ROW, x) ROW(x, boolean, bool, )

#define GSHARD_IS_LISTED(Wanted, id, T, ...) || std::same_as<Wanted, T>
#define GSHARD_CHECK_ACCUMULATOR(x, id, T, A, ...) \
  static_assert(false GSHARD_EACH_ACCUMULATOR(GSHARD_IS_LISTED, A), "a new accumulator type belongs in these lists");
GSHARD_EACH_ELEMENT(GSHARD_CHECK_ACCUMULATOR, )  // NOLINT(misc-redundant-expression,readability-simplify-boolean-expr)

// For a function template whose only parameter is the type.
#define GSHARD_OF_TYPE(name, id, T, ...) GSHARD_INSTANTIATE(name<T>)
#define GSHARD_FOR_FLOATS(name) GSHARD_EACH_FLOAT(GSHARD_OF_TYPE, name)
#define GSHARD_FOR_NUMBERS(name) GSHARD_EACH_NUMBER(GSHARD_OF_TYPE, name)
#define GSHARD_FOR_ELEMENTS(name) GSHARD_EACH_ELEMENT(GSHARD_OF_TYPE, name)
#define GSHARD_FOR_FLOAT_ACCUMULATORS(name) GSHARD_EACH_FLOAT_ACCUMULATOR(GSHARD_OF_TYPE, name)
#define GSHARD_FOR_ACCUMULATORS(name) GSHARD_EACH_ACCUMULATOR(GSHARD_OF_TYPE, name)

// For an element-wise functor.
#define GSHARD_UNARY(Op, id, A, ...) GSHARD_INSTANTIATE(elementwise_of<Op, A, A>)
#define GSHARD_BINARY(Op, id, A, ...) GSHARD_INSTANTIATE(elementwise_of<Op, A, A, A>)
#define GSHARD_TEST(Op, id, A, ...) GSHARD_INSTANTIATE(elementwise_of<test_op<Op>, bool, A>)
#define GSHARD_COMPARISON(Op, id, A, ...) GSHARD_INSTANTIATE(elementwise_of<test_op<Op>, bool, A, A>)

// NOLINTEND(bugprone-macro-parentheses)
