#include <gshard/gshard.hpp>

namespace gs = gshard;
using gs::whole;

struct dev : gs::axis<"dev"> {};
using Mesh = gs::mesh<dev>;

int main(int argc, char** argv) {
  return gs::launch<Mesh>(argc, argv, {4}, [](const Mesh& mesh) {
    const auto [kx, kg, ki, ko, kr] = gs::random::split<5>(gs::random::key(7));
    auto x = gs::random::normal<float, gs::spec<dev, whole, whole>>(mesh, {4, 128, 64}, kx);   // G S M
    auto wg = gs::random::normal<float, gs::spec<whole, whole>>(mesh, {64, 8}, kg);            // M E
    auto wi = gs::random::normal<float, gs::spec<dev, whole, whole>>(mesh, {8, 64, 256}, ki);  // E M H
    auto wo = gs::random::normal<float, gs::spec<dev, whole, whole>>(mesh, {8, 256, 64}, ko);  // E H M

    // Algorithm 2 of the GShard paper. Each split is one all-to-all.
    auto route = gs::moe::top2{}(gs::einsum<"GSM,ME->GSE">(x, wg), {.key = kr});
    auto in = gs::split<0, dev>(gs::einsum<"GSEC,GSM->EGCM">(route.dispatch_mask(), x));
    auto h = gs::relu(gs::einsum<"EGCM,EMH->EGCH">(in, wi));
    auto out = gs::split<0, dev>(gs::einsum<"EGCH,EHM->GECM">(h, wo));
    auto y = gs::einsum<"GSEC,GECM->GSM">(route.combine_weights(), out);
    static_assert(std::same_as<decltype(y), gs::sharded_tensor<float, Mesh, gs::spec<dev, whole, whole>>>);
  });
}
