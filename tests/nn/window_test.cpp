// Convolution and pooling.

#include <algorithm>
#include <numeric>

#include "support/folders.hpp"
#include "support/gradients.hpp"
#include "support/sweeps.hpp"

namespace test {
namespace {

namespace nn = gs::nn;

struct window_case {
  position taps, stride, low, high, base, spacing;

  static window_case random(chooser& pick, std::size_t n) {
    const auto mostly_one = [&] { return pick.shape(n, 1, pick.below(2) == 0 ? 1 : 3); };
    return {pick.shape(n, 1, n == 1 ? 7 : 3),
            mostly_one(),
            pick.shape(n, -1, 4),
            pick.shape(n, -1, 4),
            mostly_one(),
            mostly_one()};
  }

  static nn::spatial each(const position& p) {
    return p.size() == 1 ? nn::spatial(p[0]) : p.size() == 2 ? nn::spatial(p[0], p[1]) : nn::spatial(p[0], p[1], p[2]);
  }
  [[nodiscard]] nn::window options() const {
    return {each(stride), {}, each(low), each(high), each(base), each(spacing)};
  }

  /// Lays the input out with its gaps and padding, as offsets or -1, and then slides over that.
  [[nodiscard]] std::vector<std::vector<position>> windows(const position& image) const {
    std::vector<std::vector<position>> found(taps.size());
    for (std::size_t d = 0; d < taps.size(); ++d) {
      position row(static_cast<std::size_t>(8 + (image[d + 1] - 1) * base[d] + 1 + 8), -1);
      for (std::int64_t i = 0; i < image[d + 1]; ++i) row[static_cast<std::size_t>(8 + i * base[d])] = i;
      for (std::int64_t at = 8 - low[d]; at + (taps[d] - 1) * spacing[d] < std::ssize(row) - 8 + high[d];
           at += stride[d]) {
        position& window = found[d].emplace_back();
        for (std::int64_t t = 0; t < taps[d]; ++t) window.push_back(row[static_cast<std::size_t>(at + t * spacing[d])]);
      }
    }
    return found;
  }

  /// Folds each window's real elements: step(so far, the tap, the input's position, the output's channel).
  [[nodiscard]] dense fold(const position& image, std::int64_t channels, double start,
                           const std::function<double(double, const position&, position, std::int64_t)>& step) const {
    const auto all = windows(image);
    position shape{image[0]};
    for (const auto& along : all) shape.push_back(std::ssize(along));
    shape.push_back(channels);
    return tabulated(shape, [&](const position& out) {
      double total = start;
      each_position(taps, [&](const position& tap) {
        position in = out;
        for (std::size_t d = 0; d < tap.size(); ++d)
          in[d + 1] = all[d][static_cast<std::size_t>(out[d + 1])][static_cast<std::size_t>(tap[d])];
        if (std::ranges::min(in) >= 0) total = step(total, tap, in, out.back());
      });
      return total;
    });
  }

  [[nodiscard]] dense convolved(const dense& image, const dense& w) const {
    return fold(image.shape, w.shape.back(), 0, [&](double total, position tap, position in, std::int64_t output) {
      tap.insert(tap.end(), {0, output});
      for (in.back() = 0; in.back() < image.shape.back(); tap[taps.size()] = ++in.back())
        total += image.values[image.offset(in)] * w.values[w.offset(tap)];
      return total;
    });
  }
};

double dot_of(const numbers& p, const numbers& q) { return std::inner_product(p.begin(), p.end(), q.begin(), 0.0); }

/// For y = f(x) that is linear where x is, x·dx must equal y·dy for each operand.
void check_adjoint(std::vector<gs::detail::variable> operands,
                   const std::function<gs::detail::variable(std::span<gs::detail::variable>)>& f) {
  using namespace gs::detail;
  const std::vector<variable> values = operands;
  leaves wanted;
  for (variable& operand : operands) wanted.push_back({"", &operand, false});
  double loss = 0;
  differentiate(wanted, [&] {
    const variable y = f(operands);
    const variable all(reshard("test", y, layout::replicated(y.shape.size())), y.id);
    const auto flat = access::make<on_ab<whole>>(reshape_variable(all, layout::replicated(1), {product(y.shape)}));
    const auto total = gs::sum(gs::where(gs::isinf(flat), 0, flat) *
                               gs::sin(gs::iota<double, spec<whole>>(flat.mesh(), flat.shape())));
    loss = gs::item(total);
    return access::get("test", total);
  });
  for (std::size_t i = 0; i < values.size(); ++i) {
    CHECK(distance({dot_of(host_copy<double>("test", values[i]), host_copy<double>("test", operands[i]))}, {loss}) <
          1e-11);
  }
}

TEST_CASE("random windows on random layouts match naive loops, and so do their adjoints") {
  using namespace gs::detail;
  sweep(30, [](const context_ptr& ranks, chooser& pick) {
    const auto n = static_cast<std::size_t>(pick.from(1, 3));
    position shape;
    window_case c;
    do {
      shape = pick.shape(n + 2, 1, n == 1 ? 9 : 4);
      c = window_case::random(pick, n);
    } while (std::ranges::any_of(c.windows(shape), &std::vector<position>::empty));
    position filter_shape = c.taps;
    filter_shape.insert(filter_shape.end(), {shape.back(), pick.from(1, 3)});
    const dense image = pick.values(shape);
    const dense filters = pick.values(filter_shape);
    const layout placed = pick.layout(n + 2);
    layout by_outputs = layout::replicated(placed.ndim());
    by_outputs[placed.ndim() - 1] = in_mesh_order(3 & ~placed.used_axes());
    const convolution_rule rule = place_convolution(placed, by_outputs);
    const auto convolve = [&](std::span<variable> p) {
      return run_convolution(p[0], p[1], c.options(), rule.channels, rule.result);
    };
    std::vector<variable> operands{place(ranks, image, placed, dtype::f64),
                                   place(ranks, filters, by_outputs, dtype::f64)};
    CHECK(holds(convolve(operands), c.convolved(image, filters)));
    check_adjoint(operands, convolve);

    std::vector<variable> summed{place(ranks, image, placed.summed(), dtype::f64)};
    const auto count = static_cast<double>(product(dims::from(c.taps)));
    for (const bool maximum : {true, false}) {
      const auto pool = [&](std::span<variable> p) {
        return pool_variable<double>("test", p[0], window_case::each(c.taps), c.options(), maximum);
      };
      const dense expected = c.fold(shape, shape.back(), maximum ? -inf : 0,
                                    [&](double total, const position&, const position& in, std::int64_t) {
                                      return maximum ? std::max(total, image.values[image.offset(in)])
                                                     : total + image.values[image.offset(in)] / count;
                                    });
      CHECK(distance(host_copy<double>("test", pool(summed)), expected.values) < 1e-14);
      check_adjoint(summed, pool);
    }
  });
}

TEST_CASE("images that are large enough for several tiles, or the vendor's library, match naive loops") {
  const window_case c{{3, 4}, {1, 2}, {2, 0}, {1, 3}, {1, 1}, {2, 1}};
  const dense image = dense::random({1, 61, 82, 24}, 1);
  const dense filters = dense::random({3, 4, 24, 16}, 2);
  const numbers expected = c.convolved(image, filters).values;
  const auto check = [&]<class T>(const plane& mesh, T /*type*/) {
    const auto pair = std::pair(tensor_of<T, spec<whole, a, b, whole>>(mesh, image),
                                tensor_of<T, spec<whole, whole, whole, whole>>(mesh, filters));
    const auto total = [&](const auto& p) {
      const auto y = nn::convolution(p.first, p.second, c.options());
      return std::pair(gs::sum(y), y);
    };
    const auto found = gs::value_and_grad(total, pair);
    CHECK(values_of(found.extra) == expected);
    CHECK(dot_of(values_of(found.gradients.first), image.values) == gs::item(found.value));
    CHECK(dot_of(values_of(found.gradients.second), filters.values) == gs::item(found.value));
  };
  for (const int side : {1, 2}) {
    on_plane(side, side, [&](const plane& mesh) {
      check(mesh, float{});
      check(mesh, double{});
    });
  }
}

/// Against what fixtures/make_convolution_fixtures.py stored under this name.
template <class Spec, class Filters, class F>
void check_torch_case(const plane& mesh, const std::string& name, const gs::detail::shape_for<Spec>& image,
                      const gs::detail::shape_for<Filters>& filters, const F& f) {
  INFO(name);
  const auto stored = [&](const std::string& part, auto t) {
    const auto rename = [&](const std::string& /*path*/) { return name + '.' + part; };
    if (t.size() > 0) gs::load(fixture("convolution.safetensors"), t, {.allow_unused = true, .rename = rename});
    return t;
  };
  const std::pair given(stored("x", gs::zeros<double, Spec>(mesh, image)),
                        stored("w", gs::zeros<double, Filters>(mesh, filters)));
  const auto loss = [&](const auto& p) {
    const auto y = gs::replicate(f(p.first, p.second));
    return std::pair(gs::sum(y * stored("dy", y)), y);
  };
  const auto found = gs::value_and_grad(loss, given);
  CHECK(distance(values_of(found.extra), values_of(stored("y", found.extra))) < 1e-13);
  CHECK(distance(values_of(found.gradients.first), values_of(stored("dx", given.first))) < 1e-13);
  CHECK(distance(values_of(found.gradients.second), values_of(stored("dw", given.second))) < 1e-13);
}

TEST_CASE("convolution and pooling match PyTorch, with their gradients") {
  on_planes([](const plane& mesh) {
    using tiles = spec<whole, a, b, whole>;
    using replicas = spec<whole, whole, whole, whole>;
    const auto with = [](const nn::window& options) {
      return [options](const auto& t, const auto& w) { return nn::convolution(t, w, options); };
    };
    check_torch_case<spec<whole, a, b>, spec<whole, b, whole>>(mesh, "line", {2, 11, 3}, {4, 3, 2},
                                                               with({.stride = 2, .padding = 3, .padding_high = 1}));
    check_torch_case<tiles, replicas>(
        mesh, "plane", {2, 7, 9, 3}, {3, 2, 3, 2},
        with({.stride = {1, 2}, .padding_low = {2, 0}, .padding_high = {1, 3}, .window_dilation = {2, 3}}));
    check_torch_case<spec<whole, whole, whole, a, whole>, spec<whole, whole, whole, whole, b>>(
        mesh, "volume", {1, 5, 4, 5, 2}, {3, 3, 3, 2, 2}, with({.padding = 1}));
    check_torch_case<tiles, replicas>(mesh, "dilated", {1, 4, 3, 2}, {3, 3, 2, 2},
                                      with({.padding = 2, .base_dilation = 2}));
    check_torch_case<tiles, spec<whole>>(mesh, "max", {2, 7, 9, 3}, {0}, [](const auto& t, const auto&) {
      return nn::max_pool(t, {3, 2}, {.stride = {2, 1}, .padding = 1, .window_dilation = {1, 2}});
    });
    check_torch_case<tiles, spec<whole>>(mesh, "average", {2, 7, 9, 3}, {0}, [](const auto& t, const auto&) {
      return nn::avg_pool(t, {2, 3}, {.padding = 1});
    });
  });
}

TEST_CASE("pitfall: halos for even kernels") {
  on_line(4, [](const line& mesh) {
    const auto t = gs::iota<gs::bfloat16, spec<whole, x, whole>>(mesh, {1, 8, 1}) + 1;
    const auto pairs = nn::convolution(t, gs::full<gs::bfloat16, spec<whole, whole, whole>>(mesh, {2, 1, 1}, 1));
    CHECK(mesh.traffic().total().bytes == (mesh.rank() < 3 ? 2 : 0));
    CHECK(values_of(pairs) == numbers{3, 5, 7, 9, 11, 13, 15});
  });
}

TEST_CASE("a maximum's gradient goes to the first of equals, and NaN wins") {
  on_lines([](const line& mesh) {
    const auto t = gs::from_global<spec<whole, x, whole>>(mesh, {1, 6, 1}, numbers{2, 2, 1, nan, -inf, -inf});
    const auto found =
        gs::value_and_grad([](const auto& p) { return std::pair(gs::sum(nn::max_pool(p, 2)), nn::max_pool(p, 2)); }, t);
    CHECK(distance(values_of(found.extra), {2, nan, -inf}) == 0);
    CHECK(values_of(found.gradients) == numbers{1, 0, 0, 1, 1, 0});
  });
}

TEST_CASE("windows that do not fit are named") {
  on_line(2, [](const line& mesh) {
    const auto t = gs::zeros<float, spec<whole, x, whole>>(mesh, {1, 4, 2});
    const auto w = gs::zeros<float, spec<whole, whole, whole>>(mesh, {3, 2, 1});
    CHECK_ERROR(nn::convolution(t, gs::transpose<1, 0, 2>(w)), shape,
                "has 2 channels, but the filters [2, 3, 1] take 3");
    CHECK_ERROR(nn::convolution(t, w, {.window_dilation = 2}), shape, "a window that spans 5 does not fit in the 4");
    CHECK_ERROR(nn::convolution(t, w, {.stride = 0}), invalid_argument, "stride is 0");
    CHECK_ERROR(nn::max_pool(t, {2, 2}), shape, "nn::max_pool: the window's size is [2, 2], but there are 1 spatial");
    CHECK_ERROR(nn::avg_pool(t, {}), invalid_argument, "the window's size is 0");
  });
}

}  // namespace
}  // namespace test
