// The element-wise driver, on views with every kind of stride and type.

#include <numeric>

#include "support/strided.hpp"

namespace test {
namespace {

/// Dense, with gaps between its rows or its elements, transposed, or stretched along some dimensions.
gs::detail::dims random_strides(const position& shape, chooser& pick, bool may_stretch) {
  auto strides = gs::detail::dims::from(shape);
  const int style = pick.below(may_stretch ? 6 : 5);
  std::int64_t stride = style == 2 ? 2 : 1;
  for (int i = 0; i < strides.size(); ++i) {
    const int d = style == 3 ? i : strides.size() - 1 - i;
    strides[d] = style == 5 && pick.below(2) == 0 ? 0 : stride;
    stride = stride * shape[static_cast<std::size_t>(d)] + (style == 4 ? 3 : 0);
  }
  return strides;
}

std::int64_t offset_in(const gs::detail::view& x, const position& at) {
  return std::inner_product(at.begin(), at.end(), x.strides.begin(), std::int64_t{0});
}

TEST_CASE("adding and converting touch just the elements of their views, whatever their strides and types") {
  using namespace gs::detail;
  const std::vector<std::vector<dtype>> families{
      {dtype::f32, dtype::bf16, dtype::f16}, {dtype::i32, dtype::i8, dtype::u8}, {dtype::f64}, {dtype::i64}};
  context alone(grid_of({1}), 0, engine_setup{workers_or(2)});
  for (unsigned seed = 0; seed < 200; ++seed) {
    INFO("seed ", seed);
    chooser pick(seed);
    position shape = pick.shape(static_cast<std::size_t>(pick.below(3)), 1, 5);
    if (seed % 20 != 0) shape.push_back(pick.from(0, std::array{20, 100, 700}.at(seed % 3)));
    const std::vector<dtype>& types = families[seed % 7 % families.size()];
    std::vector<typed_memory> memory;
    std::vector<view> views;
    for (int i = 0; i < 3; ++i) {
      view x{nullptr, types[static_cast<std::size_t>(pick.below(types.size()))], dims::from(shape),
             random_strides(shape, pick, i < 2)};
      x.data = memory.emplace_back(alone.space(), x.type, 2 * x.size() + 200, pick).memory.get();
      views.push_back(x);
    }
    const bool adds = pick.below(2) == 0;
    adds ? add_views(alone.space(), views[2], views[0], views[1]) : copy_converting(alone.space(), views[2], views[0]);
    each_position(shape, [&](const position& at) {
      const double sum = memory[0][offset_in(views[0], at)] + (adds ? memory[1][offset_in(views[1], at)] : 0);
      memory[2][offset_in(views[2], at)] = rounded_to(views[2].type, sum);
    });
    CHECK(memory[2].read(alone.space()) == memory[2].values);
  }
}

}  // namespace
}  // namespace test
