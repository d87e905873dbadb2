#pragma once

#include "gshard/ops/pack.hpp"

namespace gshard::detail {

GSHARD_DETAIL_INLINE variable packed_variable(const variable& w, const pack_options& options) {
  constexpr const char* operation = "packed";
  const operation_span span(w, operation);
  if (source_of(w)) {
    fail(error_kind::invalid_argument, operation,
         ": the weight is being differentiated, but a packed one has no gradient; freeze it or stop its gradient");
  }
  if (options.transposed && w.shape.size() != 2)
    fail(error_kind::invalid_argument, operation, ": only a matrix can be transposed, and not experts ", w.shape);
  variable form = packed_outline(operation, w, options.format, options.transposed);
  form.absent = w.absent;
  form.stage = w.stage;
  if (w.absent != absence::none) return form;
  if (w.packed && w.packed.format == options.format && w.packed.is_transposed == options.transposed) return w;
  static_cast<array&>(form) = packed_like(operation, form, unpacked_array(operation, w));
  return form;
}

}  // namespace gshard::detail
