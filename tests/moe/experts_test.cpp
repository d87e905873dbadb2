// The experts' blocks, against the paper's dense form, which shares no dispatch, grouped GEMM or fused kernel with
// them.

#include "support/gradients.hpp"

namespace test {
namespace {

namespace moe = gs::moe;

enum class block_kind : std::uint8_t { relu, gelu, swiglu };
constexpr std::array block_kinds{block_kind::relu, block_kind::gelu, block_kind::swiglu};

template <class Rows, class In, class Out>
auto through_block(block_kind kind, Rows rows, const In& gate, const In& wi, const Out& wo) {
  if (kind == block_kind::swiglu) return moe::swiglu_block(std::move(rows), gate, wi, wo);
  return kind == block_kind::gelu ? moe::gelu_block(std::move(rows), wi, wo) : moe::relu_block(std::move(rows), wi, wo);
}

template <class Groups, class Experts, class In, class Out>
void check_block_gradients(const moe::top_k& router) {
  for (const block_kind kind : block_kinds) {
    check_gradients<spec<Groups, whole, whole>, In, In, Out>(
        "block", {smooth({3, 2, 4}, 1), smooth({4, 4, 3}, 2), smooth({4, 4, 3}, 3), smooth({4, 3, 2}, 4)},
        [&](const auto& tokens, const auto& gate, const auto& wi, const auto& wo) {
          const auto route = router(tokens);
          return moe::combine(through_block(kind, moe::dispatch<Experts>(tokens, route), gate, wi, wo), route);
        });
  }
}

TEST_CASE("each block's gradients, with a split hidden width, gathered weights and gathered tokens") {
  check_block_gradients<a, a, spec<a, whole, b>, spec<a, b, whole>>({.k = 3});
  check_block_gradients<axes<a, b>, a, spec<a, b, whole>, spec<whole, whole, b>>({.k = 4, .capacity = 2});
}

using block_tensor = gs::sharded_tensor<double, line, spec<x, whole, whole>>;
using block_inputs = std::array<block_tensor, 5>;  // tokens, logits, gate, wi and wo

template <class T>
block_tensor sparse_form(block_kind kind, const moe::top_k& router, const block_inputs& p) {
  const auto route = router(p[1]);
  auto rows = through_block(kind, moe::dispatch<x>(gs::cast<T>(p[0]), route), p[2], p[3], p[4]);
  return gs::cast<double>(moe::combine(std::move(rows), route));
}

block_tensor dense_form(block_kind kind, const moe::top_k& router, const block_inputs& p) {
  const auto route = router(p[1]);
  const auto in = gs::split<0, x>(gs::einsum<"GSEC,GSM->EGCM">(route.dispatch_mask(), p[0]));
  const auto times = [&](const block_tensor& w) { return gs::einsum<"EGCM,EMH->EGCH">(in, w); };
  auto hidden = times(p[3]);
  if (kind == block_kind::swiglu) hidden = gs::silu(times(p[2])) * hidden;
  if (kind != block_kind::swiglu) hidden = kind == block_kind::gelu ? gs::gelu(hidden) : gs::relu(hidden);
  return gs::einsum<"GSEC,GECM->GSM">(route.combine_weights(),
                                      gs::split<0, x>(gs::einsum<"EGCH,EHM->GECM">(hidden, p[4])));
}

/// Compares the outputs, in inference and in training, and every gradient, each relative to its own size.
void check_forms(const line& mesh, std::int64_t tokens, std::int64_t hidden, const moe::top_k& router) {
  constexpr std::int64_t width = 48;
  const std::array<gs::shape<3>, 5> shapes{
      {{2, tokens, width}, {2, tokens, 5}, {5, width, hidden}, {5, width, hidden}, {5, hidden, width}}};
  block_inputs p;
  for (std::size_t i = 0; i < p.size(); ++i) {
    const auto drawn = gs::random::normal<float, spec<x, whole, whole>>(mesh, shapes.at(i), gs::random::key(i));
    p.at(i) = gs::cast<double>(gs::cast<gs::bfloat16>(drawn)) / (i < 2 ? 1 : 8);  // exact in every type
  }
  const auto norm = [](const block_tensor& t) { return gs::item(gs::global_norm(t)); };
  for (const block_kind kind : block_kinds) {
    const auto solved = [&](auto form) {
      const auto loss = [&](const block_inputs& q) {
        const block_tensor y = form(kind, router, q);
        return std::pair(gs::sum(gs::square(y)), y);
      };
      return gs::value_and_grad(loss, p);
    };
    const auto expected = solved(dense_form);
    for (const auto& [form, tolerance] : {std::pair(&sparse_form<double>, 1e-14),
                                          {&sparse_form<float>, 1e-5},
                                          {&sparse_form<gs::bfloat16>, 1.0 / 64}}) {
      INFO(static_cast<int>(kind), " ", tolerance);
      dirty_pool(mesh);
      const auto got = solved(form);
      CHECK(norm(form(kind, router, p) - expected.extra) <= tolerance * norm(expected.extra));
      CHECK(norm(got.extra - expected.extra) <= tolerance * norm(expected.extra));
      for (std::size_t i = 0; i < p.size(); ++i) {
        CHECK(norm(got.gradients.at(i) - expected.gradients.at(i)) <= tolerance * norm(expected.gradients.at(i)));
      }
    }
  }
}

TEST_CASE("blocks match the dense form in every type, with a few rows for each expert and with many") {
  for (const int ranks : {1, 2}) {
    on_line(ranks, [](const line& mesh) {
      check_forms(mesh, 2, 32, {.k = 1});
      check_forms(mesh, 3, 19, {.k = 3});
      check_forms(mesh, 70, 400, {.k = 3, .capacity = 44});
    });
  }
}

TEST_CASE("each row gets its expert's vector, and that vector the sum of their gradients") {
  check_gradients<spec<axes<a, b>, whole, whole>, spec<a, whole>>(
      "per_expert", {smooth({5, 2, 3}, 1), smooth({3, 3}, 2)}, [](const auto& tokens, const auto& vectors) {
        const auto route = moe::top2{}(tokens);
        const auto rows = moe::dispatch<a>(tokens, route);
        auto y = moe::combine(rows * moe::per_expert(rows, vectors), route);
        const auto expected =
            tokens * gs::einsum<"GSEC,EM->GSM", gs::spec_of<decltype(y)>>(route.combine_weights(), vectors);
        CHECK(distance(values_of(y), values_of(expected)) < 1e-14);
        return y;
      });
}

TEST_CASE("a block leaves tokens alone that another handle shares, and names weights that do not fit") {
  on_line(2, [](const line& mesh) {
    const auto ones = [&](std::int64_t e, std::int64_t k, std::int64_t n) {
      return gs::full<double, spec<x, whole, whole>>(mesh, {e, k, n}, 1);
    };
    const auto rows = moe::dispatch<x>(ones(2, 1, 2), moe::top2{}(ones(2, 1, 2)));
    CHECK(local_values(moe::relu_block(rows, ones(2, 2, 3), ones(2, 3, 2))) == numbers(4, 6));
    CHECK(local_values(rows) == numbers(4, 1));
    CHECK_ERROR(moe::relu_block(rows, ones(2, 2, 3), ones(2, 4, 2)), shape, "[2, 2, 3] in and [2, 4, 2] out");
    CHECK_ERROR(moe::gelu_block(rows, ones(2, 2, 3), ones(3, 3, 2)), shape, "for 2 experts and 2 features");
    CHECK_ERROR(moe::swiglu_block(rows, ones(2, 2, 3), ones(2, 1, 3), ones(2, 3, 2)), shape, "[2, 1, 3] in");
  });
}

template <class Groups, class Experts, class Features>
void check_expert_dropout(const moe::top_k& router) {
  const gs::random::key key(3);
  const auto dropped = [&](const auto& tokens, const auto& logits) {
    const auto route = router(logits);
    return moe::combine(moe::dropout(moe::dispatch<Experts>(tokens, route), 0.4, key), route);
  };
  using token_spec = spec<Groups, whole, Features>;
  using logit_spec = spec<Groups, whole, whole>;
  on_planes([&](const plane& mesh) {
    const auto tokens = tensor_of<double, token_spec>(mesh, smooth({3, 5, 150}, 1));
    const auto logits = tensor_of<double, logit_spec>(mesh, smooth({3, 5, 4}, 2));
    const auto mask =
        gs::nn::dropout(gs::full<double, spec<whole, whole, whole, whole>>(mesh, {3, 5, 4, 150}, 1), 0.4, key);
    const auto expected = gs::einsum<"GSEC,GSEM->GSM">(router(logits).combine_weights(), mask) * tokens;
    CHECK(distance(values_of(dropped(tokens, logits)), values_of(expected)) < 1e-14);
  });
  check_gradients<token_spec, logit_spec>("dropout", {smooth({2, 2, 3}, 1), smooth({2, 2, 4}, 2)}, dropped);
}

TEST_CASE("dropout inside experts draws by token and expert, wherever the rows lie") {
  check_expert_dropout<a, a, b>({.k = 3});
  check_expert_dropout<axes<a, b>, b, whole>({.k = 1, .capacity = 2});
}

}  // namespace
}  // namespace test
