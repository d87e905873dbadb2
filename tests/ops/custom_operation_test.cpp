#include "support/gradients.hpp"
#include "support/own_operations.hpp"

namespace test {
namespace {

using gs::detail::layout;

TEST_CASE("a signature places its operands as the same einsum does, in every layout") {
  gs::detail::operation_signature product;
  REQUIRE(parse_signature("...k, kn -> ...n", product));
  product.linear = 0b11;
  for (const layout& left : all_layouts(3, 2)) {
    for (const layout& right : all_layouts(2, 2)) {
      const std::array operands{left, right};
      const auto plan = plan_operation(product, operands);
      const auto program = gs::detail::plan_einsum<std::vector<gs::detail::labels>, std::vector<gs::detail::step>>(
          "abk,kn->abn", operands, {});
      CHECK((plan.where.clash == program.where.clash && plan.output(0) == program.result));
    }
  }
}

TEST_CASE("a malformed signature is refused, and brackets or a repeat make a label whole") {
  for (const char* terms : {"ab", "a[b->a", "a]b->a", "a[[b]]->a", "a..->a", "...a...->a", "a->b->c", "a1->a",
                            "abcdefghi->a", "a,a,a,a,a,a,a,a,a->a"}) {
    gs::detail::operation_signature parsed;
    CHECK_MESSAGE(!parse_signature(terms, parsed), std::string(terms));
  }
  const auto is_refused = [](const char* terms, const layout& operand) {
    gs::detail::operation_signature parsed;
    REQUIRE(parse_signature(terms, parsed));
    return plan_operation(parsed, std::array{operand}).misfit == gs::detail::signature_fault::split_whole;
  };
  const layout columns = gs::detail::spec_layout<plane, spec<whole, a>>;
  CHECK((is_refused("mn->[n]", columns) && is_refused("nn->n", columns) && is_refused("[m...]->", columns)));
  CHECK(!is_refused("[m]n->n", columns));
}

TEST_CASE("a custom operation infers its spec, slices what is split less, and makes its gradients partial") {
  on_planes([](const plane& mesh) {
    dirty_pool(mesh);
    const std::vector value{dense::random({3, 2, 5}, 1), dense::random({5, 3}, 2)};
    const auto t = tensor_of<double, spec<a, whole, b>>(mesh, value[0]);
    const auto w = tensor_of<double, spec<whole, whole>>(mesh, value[1]);
    const gs::traffic before = mesh.traffic();
    const auto y = gs::apply(own_product{}, t, w);
    static_assert(has_spec<decltype(y), partial<spec<a, whole, whole>, b>>);
    CHECK((mesh.traffic() - before).total().calls == 0);
    CHECK(values_of(y) == naive_einsum({"abk", "kn"}, "abn", value).values);
    CHECK_ERROR(gs::apply(own_product{}, t, gs::slice<0>(w, 0, 4)), shape,
                "own_product: dimension 0 of operand 1, which is [4, 3], must be 5 to match operand 0");
  });
  const auto product = [](const auto& t, const auto& w) { return gs::apply(own_product{.scale = 3}, t, w); };
  check_gradients<spec<a, whole, whole>, spec<b, whole>>("depth", {smooth({3, 2, 3}, 1), smooth({3, 2}, 2)}, product);
  check_gradients<spec<whole>, spec<whole, b>>("no batch", {smooth({3}, 1), smooth({3, 3}, 2)}, product);
  check_gradients<spec<a, b, whole>, spec<whole, whole>>(
      "partial", {smooth({3, 2, 3}, 1), smooth({3, 2}, 2)},
      [&](const auto& t, const auto& w) { return product(gs::sum<1>(t), w); });
}

TEST_CASE("outputs may be several, and of other types") {
  check_gradients<spec<a, b, whole>>("peak", {smooth({3, 2, 4}, 1)}, [](const auto& t) {
    const auto [peak, place] = gs::apply(row_peak{}, t);
    static_assert(std::same_as<decltype(place), const gs::sharded_tensor<std::int32_t, plane, spec<a, b>>>);
    CHECK(values_of(place) == values_of(gs::argmax<2>(t)));
    return peak * gs::cast<double>(place + 1);
  });
}

struct diagonal_of {
  using signature = gs::signature<"diagonal_of", "n->nk">;
  std::int64_t count;
  char sized_by = 'n';

  [[nodiscard]] std::int64_t size_of(char /*label*/, const gs::operation_sizes& global) const {
    return count * global[sized_by];
  }

  void operator()(const gs::execution_space& space, view_of<double, 2> y, view_of<const double, 1> in) const {
    space.parallel_for(in.size(), GSHARD_LAMBDA(std::int64_t n) { y(n, in.offsets()[0] + n) = in[n]; });
  }
};

TEST_CASE("a new label is sized by the operation, a kernel sees global offsets, and a missing gradient is named") {
  on_lines([](const line& mesh) {
    dirty_pool(mesh);
    const auto t = gs::iota<double, spec<x>>(mesh, {3}) + 1;
    CHECK(values_of(gs::apply(diagonal_of{1}, t)) == numbers{1, 0, 0, 0, 2, 0, 0, 0, 3});
    CHECK_ERROR(gs::apply(diagonal_of{-1}, t), shape, "diagonal_of");
    CHECK_ERROR(gs::apply(diagonal_of{1, 'k'}, t), invalid_argument, "diagonal_of: there is no size for 'k'");
    CHECK_ERROR(gs::value_and_grad([](const auto& v) { return gs::sum(gs::apply(diagonal_of{1}, v)); }, t),
                invalid_argument, "diagonal_of: it has no gradient");
  });
}

TEST_CASE("a dry run counts an operation's cost and skips its kernels") {
  const auto train = [](const plane& mesh, std::int64_t rows) {
    const std::pair inputs(gs::zeros<double, spec<a, whole>>(mesh, {rows, 6}),
                           gs::zeros<double, spec<b, whole>>(mesh, {6, 5}));
    static_cast<void>(
        gs::value_and_grad([](const auto& p) { return gs::sum(gs::apply(own_product{}, p.first, p.second)); }, inputs));
  };
  gs::topology machine = gs::topology::named("tpu-v3");
  machine.double_flops = 1e12;
  const gs::cost_report report =
      gs::dry_run<plane>({1024, 2}, machine, [&](const plane& mesh) { train(mesh, std::int64_t{1} << 40); });
  CHECK(report.run.flops == 3 * 2 * 0x1p30 * 3 * 5);
  on_plane(2, 2, [&](const plane& mesh) {
    train(mesh, 8);
    CHECK(mesh.flops() == 3 * 2 * 4 * 3 * 5);
  });
}

}  // namespace
}  // namespace test
