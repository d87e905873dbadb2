#include <algorithm>
#include <random>

#include "support/reference.hpp"

namespace test {
namespace {

using gs::detail::array;
using gs::detail::context_ptr;
using gs::detail::dtype;
using gs::detail::layout;

struct problem {
  std::vector<std::string> terms;
  std::string output;
  std::vector<dense> operands;
  dense expected;

  problem(std::vector<std::string> inputs, std::string result, const gs::detail::by_label<std::int64_t>& sizes)
      : terms(std::move(inputs)), output(std::move(result)) {
    for (const std::string& term : terms) {
      position shape;
      for (const char label : term) shape.push_back(sizes[label]);
      operands.push_back(dense::random(shape, static_cast<unsigned>(operands.size())));
    }
    expected = naive_einsum(terms, output, operands);
  }

  [[nodiscard]] std::string equation() const { return gs::detail::joined(terms, ",") + "->" + output; }
};

void check_einsum(const context_ptr& ranks, const problem& p, const std::vector<layout>& layouts,
                  const std::optional<layout>& out, dtype type) {
  using namespace gs::detail;
  const auto program = plan_einsum<std::vector<labels>, std::vector<step>>(p.equation(), layouts, out);
  if (!out && !program.valid()) return;
  std::vector<array> operands;
  std::string story = text(p.equation(), " in ", name_of(type), " on ", describe(ranks->mesh()));
  for (std::size_t i = 0; i < layouts.size(); ++i) {
    operands.push_back(place(ranks, p.operands[i], layouts[i], type));
    story += text(' ', operands[i].shape, describe(layouts[i], ranks->mesh().names));
  }
  INFO(story, " -> ", describe(program.result, ranks->mesh().names));
  const std::int64_t calls = ranks->traffic().total().calls;
  const array result = run_einsum(einsum_call(program), operands);
  CHECK((out || ranks->traffic().total().calls == calls));
  CHECK(result.placed == program.result);
  CHECK(holds(result, p.expected));
}

problem random_problem(std::minstd_rand& generator, unsigned most_operands, const position& lengths) {
  const std::string letters = "ijkLM";
  gs::detail::by_label<std::int64_t> sizes;
  for (const char label : letters) sizes[label] = lengths[generator() % lengths.size()];
  std::vector<std::string> terms(1 + generator() % most_operands);
  std::string output;
  for (std::string& term : terms) {
    for (auto count = generator() % 5; count > 0; --count) term += letters[generator() % letters.size()];
    for (const char label : term) {
      if (output.find(label) != std::string::npos || generator() % 2 == 0) continue;
      output.insert(generator() % (output.size() + 1), 1, label);
    }
  }
  return {terms, output, sizes};
}

TEST_CASE("random einsums, in random layouts, match a naive one") {
  for (const auto& sizes : std::vector<std::vector<int>>{{1}, {2}, {3}, {2, 2}, {1, 4}, {2, 2, 2}, {4, 2}}) {
    if (!in_sweep(grid_of(sizes).size())) continue;
    std::vector<std::vector<layout>> layouts;
    for (int ndim = 0; ndim <= 5; ++ndim) layouts.push_back(all_layouts(ndim, static_cast<int>(sizes.size())));
    run_ranks(grid_of(sizes), {}, [&](const context_ptr& ranks) {
      dirty_pool(ranks);
      std::minstd_rand generator(static_cast<unsigned>(ranks->mesh().size()) + 17);
      const auto any_layout = [&](const std::string& term) {
        return layouts[term.size()][generator() % layouts[term.size()].size()];
      };
      for (std::size_t trial = 0; trial < 300; ++trial) {
        const problem p = random_problem(generator, 4, trial % 10 == 0 ? position{0, 2, 3} : position{1, 2, 3, 4, 5});
        std::vector<layout> placed(p.terms.size());
        std::ranges::transform(p.terms, placed.begin(), any_layout);
        // Four operands of large addends could pass what a float holds exactly.
        const dtype narrow = p.terms.size() > 2 ? dtype::f64 : dtype::f32;
        const dtype type = std::array{narrow, dtype::f64, dtype::i32, dtype::i64}.at(trial % 4);
        check_einsum(ranks, p, placed, any_layout(p.output), type);
        check_einsum(ranks, p, placed, std::nullopt, type);
      }
    });
  }
}

TEST_CASE("a matrix product in every layout") {
  gs::detail::by_label<std::int64_t> sizes;
  std::tie(sizes['i'], sizes['j'], sizes['k']) = std::tuple(5, 7, 3);
  const problem p({"ij", "jk"}, "ik", sizes);
  const auto layouts = all_layouts(2, 2);
  if (!can_run(4)) return;
  run_ranks(grid_of({2, 2}), {}, [&](const context_ptr& ranks) {
    for (const layout& left : layouts) {
      for (const layout& right : layouts) {
        for (const layout& out : layouts) check_einsum(ranks, p, {left, right}, out, dtype::f32);
      }
    }
  });
}

TEST_CASE("every order of a batched product's labels reaches the GEMM library") {
  if (!can_run(1)) return;
  gs::detail::by_label<std::int64_t> sizes;
  std::tie(sizes['b'], sizes['m'], sizes['n'], sizes['k'], sizes['p'], sizes['q']) = std::tuple(2, 33, 9, 34, 2, 2);
  run_ranks(grid_of({1}), {}, [&](const context_ptr& ranks) {
    std::minstd_rand generator(5);
    const auto shuffled = [&](std::string term) {
      for (std::size_t i = 1; i < term.size(); ++i) std::swap(term[i], term[generator() % (i + 1)]);
      return term;
    };
    for (std::size_t trial = 0; trial < 60; ++trial) {
      const problem p({shuffled("bmpkq"), shuffled("bkqn")}, shuffled("bmpn"), sizes);
      check_einsum(ranks, p, {layout::replicated(5), layout::replicated(4)}, std::nullopt,
                   std::array{dtype::f32, dtype::f64, dtype::bf16, dtype::f16}.at(trial % 4));
    }
  });
}

TEST_CASE("operands are not copied where their strides allow a GEMM") {
  on_line(2, [](const line& mesh) {
    const auto blocks_for = [&](const auto& multiply) {
      const std::int64_t before = mesh.memory().system_allocations;
      const auto result = multiply();
      return std::pair(result, mesh.memory().system_allocations - before);
    };
    using heads = spec<whole, whole, x, whole>;
    const auto q = gs::full<float, heads>(mesh, {2, 64, 4, 32}, 1);
    const auto mask = gs::full<float, spec<whole, whole, whole, whole>>(mesh, {2, 64, 4, 32}, 1);
    const auto tokens = gs::full<float, spec<x, whole, whole>>(mesh, {2, 64, 40}, 1);
    const auto warm = gs::einsum<"gsm,gsn->mn">(tokens, tokens);  // a GPU library takes its workspace now
    const auto [scores, for_scores] = blocks_for([&] { return gs::einsum<"bqhd,bkhd->bhqk">(q, mask); });
    const auto [sent, for_sent] = blocks_for([&] { return gs::einsum<"gsec,gsm->egcm">(mask, tokens); });
    CHECK(for_scores == 1);
    CHECK(for_sent == 1);
    CHECK(values_of(scores) == numbers(std::size_t{2} * 4 * 64 * 64, 32));
    CHECK(values_of(sent) == numbers(std::size_t{4} * 2 * 32 * 40, 64));
  });
}

TEST_CASE("the typed einsum infers specs, and runs the plan that it shows") {
  on_planes([](const plane& mesh) {
    const std::vector values{dense::random({5, 7}, 1), dense::random({7, 3}, 2), dense::random({3}, 3)};
    const auto left = tensor_of<float, spec<a, b>>(mesh, values[0]);
    const auto right = tensor_of<float, spec<whole, whole>>(mesh, values[1]);
    const auto last = tensor_of<float, spec<whole>>(mesh, values[2]);
    const numbers product = naive_einsum({"ij", "jk"}, "ik", values).values;

    const auto inferred = gs::einsum<"ij,jk->ik">(left, right);
    const auto chain = gs::einsum<"ij,jk,k">(left, right, last);
    static_assert(has_spec<decltype(inferred), partial<spec<a, whole>, b>>);
    static_assert(has_spec<decltype(chain), partial<spec<a>, b>>);
    static_assert(has_spec<decltype(gs::einsum<"ik,k->">(inferred, last)), partial<spec<>, a, b>>);
    static_assert(has_spec<decltype(gs::einsum<"ij->ji">(left)), spec<b, a>>);
    CHECK(mesh.traffic().total().calls == 0);

    const auto planned = gs::einsum<"ij,jk->ik", spec<a, b>>(left, right);
    constexpr auto plan = gs::einsum_plan<"ij,jk->ik", spec<a, b>, decltype(left), decltype(right)>;
    static_assert(plan.size() == 1 && plan[0] == gs::collective::reduce_scatter);
    CHECK(mesh.traffic()[plan[0]].calls == (mesh.size<b>() > 1 ? 1 : 0));
    CHECK(mesh.traffic().total().calls == mesh.traffic()[plan[0]].calls);

    CHECK(values_of(inferred) == product);
    CHECK(values_of(planned) == product);
    CHECK(values_of(chain) == naive_einsum({"ij", "jk", "k"}, "i", values).values);
    CHECK_ERROR(gs::einsum<"ij,kj->ik">(left, right), shape, "einsum: 'j' is 7 in operand 0 but 3 in operand 1");
    CHECK_ERROR(gs::einsum<"ii->i">(right), shape, "'i' is 7 in operand 0 but 3 in operand 0");
    CHECK(values_of(planned) == product);  // a shape error leaves the mesh usable
  });
}

TEST_CASE("bfloat16 products accumulate in float, across ranks too") {
  on_lines([](const line& mesh) {
    const auto ones = gs::full<gs::bfloat16, spec<x, whole>>(mesh, {1032, 2}, 1);
    CHECK(values_of(gs::einsum<"ki,kj->ij", spec<whole, whole>>(ones, ones)) == numbers(4, 1032));
    CHECK(values_of(gs::einsum<"ki,ki->i", spec<x>>(ones, ones)) == numbers(2, 1032));
    CHECK(values_of(gs::einsum<"ki,kj,kj->i", spec<x>>(ones, ones, ones)) == numbers(2, 2064));
    CHECK(values_of(gs::einsum<"ki->i", spec<x>>(ones)) == numbers(2, 1032));
  });
}

TEST_CASE("a chain is multiplied in the order that keeps it small") {
  on_line(1, [](const line& mesh) {
    const auto v = gs::full<float, spec<whole>>(mesh, {4096}, 1);
    CHECK(values_of(gs::einsum<"i,j,j->i">(v, v, v)) == numbers(4096, 4096));
    CHECK(mesh.memory().peak_bytes < 8 * 4096 * 4);
  });
}

TEST_CASE("on a CPU, an einsum of interleaved labels copies neither its operands nor its result") {
  if (!gs::detail::host_reads_tensors) return skip("a GPU's library needs matrices");
  const auto check = [](const dense& first, const dense& second, const dense& expected, const auto& multiply) {
    on_line(1, [&](const line& mesh) {
      const auto left = tensor_of<float, spec<whole, whole, whole, whole>>(mesh, first);
      const auto right = tensor_of<float, spec<whole, whole, whole>>(mesh, second);
      const auto product = multiply(left, right);
      const auto another = multiply(left, right);  // so that the peak is now, whatever making the operands took
      CHECK(mesh.memory().peak_bytes == mesh.memory().bytes_in_use);
      CHECK(values_of(product) == expected.values);
    });
  };
  const dense wide = dense::random({3, 5, 4, 48}, 1);
  const dense narrow = dense::random({9, 5, 7}, 2);
  check(wide, narrow, naive_einsum({"akbc", "jki"}, "cibja", {wide, narrow}),
        [](const auto& p, const auto& q) { return gs::einsum<"akbc,jki->cibja">(p, q); });
  check(wide, narrow, naive_einsum({"akbc", "jki"}, "bcjai", {wide, narrow}),
        [](const auto& p, const auto& q) { return gs::einsum<"akbc,jki->bcjai">(p, q); });
  const dense deep = dense::random({48, 11, 5}, 3);
  check(wide, deep, naive_einsum({"akbl", "ljk"}, "bja", {wide, deep}),
        [](const auto& p, const auto& q) { return gs::einsum<"akbl,ljk->bja">(p, q); });
}

}  // namespace
}  // namespace test
