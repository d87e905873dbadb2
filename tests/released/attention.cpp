// Attention's scores and output projection, sharded as `gshard-bench einsum --search` chose for 2 x 4 H100s.
#include <array>
#include <cmath>
#include <gshard/gshard.hpp>
#include <stdexcept>

namespace {

namespace gs = gshard;
using gs::axes, gs::collective, gs::spec, gs::whole;

struct data : gs::axis<"data"> {};
struct model : gs::axis<"model"> {};
using Mesh = gs::mesh<data, model>;
using Heads = spec<axes<data, model>, whole, whole, whole>;  // bshd, and the scores bhst
using Weight = spec<whole, whole, model>;                    // hdm
using Output = spec<axes<data, model>, whole, whole>;        // bsm
template <class Spec>
using tensor = gs::sharded_tensor<float, Mesh, Spec>;

// The scores move nothing. The projection passes the weight round a ring, along `model` only.
static_assert(gs::einsum_plan<"bshd,bthd->bhst", Heads, tensor<Heads>, tensor<Heads>>.empty());
constexpr auto plan = gs::ring_einsum_plan<"bshd,hdm->bsm", Output, tensor<Heads>, tensor<Weight>>;
static_assert(plan.size() == 1 && plan[0] == collective::collective_permute && plan.operand(0) == 1);
static_assert(plan.crosses<model>(0) && !plan.crosses<data>(0));

void require(bool ok, const char* message) {
  if (!ok) throw std::runtime_error(message);
}

void check(const Mesh& mesh) {
  // B and M do not divide by their ranks.
  constexpr std::size_t B = 11;
  constexpr std::size_t S = 5;
  constexpr std::size_t H = 3;
  constexpr std::size_t D = 4;
  constexpr std::size_t M = 10;
  const auto [kq, kk, kw] = gs::random::split<3>(gs::random::key(1));
  const auto q = gs::random::normal<float, Heads>(mesh, {B, S, H, D}, kq);
  const auto k = gs::random::normal<float, Heads>(mesh, {B, S, H, D}, kk);
  const auto w = gs::random::normal<float, Weight>(mesh, {H, D, M}, kw);

  const auto before = mesh.traffic();
  const tensor<Heads> scores = gs::einsum<"bshd,bthd->bhst", Heads>(q, k);
  const tensor<Output> y = gs::ring_einsum<"bshd,hdm->bsm", Output>(q, w);  // q stands in for the attended values
  const auto moved = mesh.traffic() - before;
  require(moved.total().calls == 3 && moved[collective::collective_permute].calls == 3, "not a ring of three permutes");

  const auto qs = gs::to_vector(q);
  const auto ks = gs::to_vector(k);
  const auto ws = gs::to_vector(w);
  const auto all_scores = gs::to_vector(scores);
  const auto ys = gs::to_vector(y);
  for (std::size_t i = 0; i < B * H * S * S; ++i) {
    const auto [b, h, s, t] = std::array{i / (H * S * S), i / (S * S) % H, i / S % S, i % S};
    float sum = 0;
    for (std::size_t d = 0; d < D; ++d) sum += qs[((b * S + s) * H + h) * D + d] * ks[((b * S + t) * H + h) * D + d];
    require(std::abs(all_scores.at(i) - sum) < 1e-4, "wrong score");
  }
  for (std::size_t i = 0; i < B * S * M; ++i) {
    float sum = 0;
    for (std::size_t hd = 0; hd < H * D; ++hd) sum += qs[i / M * H * D + hd] * ws[hd * M + i % M];
    require(std::abs(ys.at(i) - sum) < 1e-4, "wrong projection");
  }
}

}  // namespace

int main(int argc, char** argv) { return gs::launch<Mesh>(argc, argv, {2, 4}, check); }
