// docs/tutorial.md: one model on one rank, with its batch split, and on a 2-D mesh. The argument is 1, 2 or 3.

#include <gshard/gshard.hpp>
#include <iostream>
#include <string_view>

namespace {

namespace gs = gshard;
using gs::spec, gs::whole;

struct data : gs::axis<"data"> {};
struct model : gs::axis<"model"> {};
using Mesh = gs::mesh<data, model>;

template <class Rows, class Columns>
using matrix = gs::sharded_tensor<float, Mesh, spec<Rows, Columns>>;

template <class Hidden>
struct net {
  matrix<whole, Hidden> wi;
  matrix<Hidden, whole> wo;
  GSHARD_FIELDS(wi, wo)
};

template <class Batch, class Hidden>
matrix<Batch, whole> predict(const matrix<Batch, whole>& x, const net<Hidden>& w) {
  const auto hidden = gs::relu(gs::einsum<"bm,mh->bh">(x, w.wi));
  return gs::einsum<"bh,hm->bm", spec<Batch, whole>>(hidden, w.wo);
}

template <class Batch, class Hidden>
void train(const Mesh& mesh) {
  const auto [kx, kw] = gs::random::split<2>(gs::random::key(0));
  net<Hidden> weights{gs::random::normal<float, spec<whole, Hidden>>(mesh, {16, 128}, kw) / 4,
                      gs::zeros<float, spec<Hidden, whole>>(mesh, {128, 16})};
  gs::optimizer adam(gs::adamw{.learning_rate = 0.01}, weights);
  float last_loss = 0;
  for (unsigned step = 0; step < 200; ++step) {
    const auto x = gs::random::normal<float, spec<Batch, whole>>(mesh, {64, 16}, gs::random::fold_in(kx, step));
    const auto [loss, gradients] = gs::value_and_grad(
        [&](const net<Hidden>& w) { return gs::mean(gs::square(predict(x, w) - gs::abs(x))); }, weights);
    adam.step(weights, gradients);
    last_loss = gs::item(loss);  // a collective, so every rank calls it
  }
  if (mesh.rank() == 0) std::cout << "loss " << last_loss << '\n' << gs::draw(weights.wi) << mesh.traffic() << '\n';
}

constexpr auto plan = gs::einsum_plan<"bh,hm->bm", spec<data, whole>, matrix<data, model>, matrix<model, whole>>;
static_assert(plan.size() == 1 && plan[0] == gs::collective::all_reduce);

}  // namespace

int main(int argc, char** argv) {
  const std::string_view part = argc > 1 ? argv[1] : "3";
  if (part == "1") return gs::launch<Mesh>(argc, argv, {1, 1}, train<whole, whole>);
  if (part == "2") return gs::launch<Mesh>(argc, argv, {4, 1}, train<data, whole>);
  if (part == "3") return gs::launch<Mesh>(argc, argv, {2, 2}, train<data, model>);
  std::cerr << "Usage: tutorial [1|2|3]\n";
  return 2;
}
