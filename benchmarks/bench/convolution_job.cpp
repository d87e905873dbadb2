#include "convolution_job.hpp"

#include <utility>

namespace bench {
namespace {

using namespace gs::detail;

layout image_layout(const grid& mesh) {
  layout placed = layout::replicated(4);
  for (int axis = 0, dim = 1; axis < mesh.sizes.size(); ++axis) {
    if (mesh.sizes[axis] == 1) continue;
    if (dim == 3) refuse("--mesh: an image is split by at most two axes, along its rows and its columns");
    placed[dim++].push_back(axis);
  }
  return placed;
}

template <class T>
ready_job prepare_convolution(const convolution_request& r, const context_ptr& ranks) {
  const layout placed = image_layout(ranks->mesh());
  const array x = uninitialized("gshard-bench", ranks, r.type, placed, {r.images, r.height, r.width, r.inputs});
  const array w =
      uninitialized("gshard-bench", ranks, r.type, layout::replicated(4), {r.kernel, r.kernel, r.inputs, r.outputs});
  const operation_span span(x, "random::normal");
  fill_normal<T>(x, gs::random::key(0));
  fill_normal<T>(w, gs::random::key(1));
  const auto forward = [placed, padding = r.kernel / 2](const variable& image, const variable& filters) {
    return run_convolution(image, filters, {.padding = padding}, {}, placed);
  };
  const auto gradient = [=] {
    variable image = x;
    variable filters = w;
    differentiate({{"x", &image, false}, {"w", &filters, false}}, [&] {
      using A = gs::accumulator_t<T>;
      std::array y{forward(image, filters)};
      const variable squares = map_variables("square", elementwise_of<square_op, A, A>(), r.type, placed, y);
      return reduce_variable("mean", squares, 0b1111, true, {});
    });
    return array(image);
  };
  const std::int64_t grown = 1 - r.kernel % 2;
  ready_job ready{[=] { return r.train ? gradient() : array(forward(x, w)); },
                  (r.train ? 6 : 2) * elements_in(w.shape) * elements_in({r.images, r.height + grown, r.width + grown}),
                  {describe_sharding("x", x), describe_sharding("w", w)},
                  {}};
  if (ranks->mesh().size() > 1) ready.plan.emplace_back("collective_permute of the halos");
  if (ranks->mesh().size() > 1 && r.train)
    ready.plan.emplace_back("the same for each gradient, and all_reduces of the loss and of the filters' gradient");
  return ready;
}

}  // namespace

job make_convolution_job(const convolution_request& request) {
  const auto& [images, height, width, inputs, outputs, kernel, type, train] = request;
  for (const auto& [name, size] : {std::pair{"images", images},
                                   {"height", height},
                                   {"width", width},
                                   {"inputs", inputs},
                                   {"outputs", outputs},
                                   {"kernel", kernel}}) {
    if (size < 1) refuse(name, " is ", size, ", but must be at least 1");
  }
  const double result = bytes_in(elements_in({images, height, width, train ? inputs : outputs}), type);
  const double split =
      bytes_in(elements_in({images, height, width}) * (2 * elements_in({inputs}) + elements_in({outputs})), type);
  const double filters = bytes_in(elements_in({kernel, kernel, inputs, outputs}), type);
  return {[request](const context_ptr& ranks) {
            return with_dtype(request.type,
                              [&]<class T>(T /*type*/) { return prepare_convolution<T>(request, ranks); });
          },
          [split, filters](const grid& mesh) { return split / mesh.size() + filters; }, result};
}

}  // namespace bench
