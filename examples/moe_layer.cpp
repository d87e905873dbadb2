// The GShard paper's mixture-of-experts layer on four ranks, in its dense and its sparse form.

#include <chrono>
#include <cmath>
#include <cstdint>
#include <gshard/gshard.hpp>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>

namespace {

namespace gs = gshard;
using gs::whole;

struct dev : gs::axis<"dev"> {};
using Mesh = gs::mesh<dev>;

constexpr std::int64_t groups = 8;
constexpr std::int64_t tokens = 256;
constexpr std::int64_t width = 256;
constexpr std::int64_t hidden = 1024;
constexpr std::int64_t experts = 16;

/// `Axis` splits the groups and the experts. With `whole`, every rank runs the entire layer by itself.
template <class Axis>
struct layer {
  using split_first = gs::sharded_tensor<float, Mesh, gs::spec<Axis, whole, whole>>;

  split_first x;                                               // G S M
  gs::sharded_tensor<float, Mesh, gs::spec<whole, whole>> wg;  // M E
  split_first wi;                                              // E M H
  split_first wo;                                              // E H M
  gs::random::key route_key;

  static layer random(const Mesh& mesh) {
    using spec = gs::spec_of<split_first>;
    const auto [kx, kg, ki, ko, kr] = gs::random::split<5>(gs::random::key(7));
    return {gs::random::normal<float, spec>(mesh, {groups, tokens, width}, kx),
            gs::random::normal<float, gs::spec<whole, whole>>(mesh, {width, experts}, kg) / std::sqrt(width),
            gs::random::normal<float, spec>(mesh, {experts, width, hidden}, ki) / std::sqrt(width),
            gs::random::normal<float, spec>(mesh, {experts, hidden, width}, ko) / std::sqrt(hidden), kr};
  }

  [[nodiscard]] auto route() const { return gs::moe::top2{}(gs::einsum<"GSM,ME->GSE">(x, wg), {.key = route_key}); }

  /// Algorithm 2 of the paper.
  [[nodiscard]] split_first dense() const {
    const auto r = route();
    auto in = gs::split<0, Axis>(gs::einsum<"GSEC,GSM->EGCM">(r.dispatch_mask(), x));
    auto h = gs::relu(gs::einsum<"EGCM,EMH->EGCH">(in, wi));
    auto out = gs::split<0, Axis>(gs::einsum<"EGCH,EHM->GECM">(h, wo));
    return gs::einsum<"GSEC,GECM->GSM">(r.combine_weights(), out);
  }

  /// The same values, without the [G, S, E, C] tensors or the empty slots.
  [[nodiscard]] split_first sparse() const {
    const auto r = route();
    auto h = gs::relu(gs::moe::grouped_matmul(gs::moe::dispatch<Axis>(x, r), wi));
    return gs::moe::combine(gs::moe::grouped_matmul(h, wo), r);
  }
};

template <class Step, class Reference>
void report_form(std::ostream& out, const Mesh& mesh, const char* name, const Step& step, const Reference& one_rank) {
  static_cast<void>(step());  // fills the memory pool
  mesh.fence();
  const gs::traffic before = mesh.traffic();
  const auto start = std::chrono::steady_clock::now();
  const auto y = step();
  mesh.fence();
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  const gs::traffic moved = mesh.traffic() - before;
  const float error = gs::item(gs::max<0>(gs::max<1>(gs::max<2>(gs::abs(y - one_rank)))));

  out << '\n' << name << '\n';
  out << "  y            " << y.shape() << ' ' << gs::spec_of<decltype(y)>{} << '\n';
  out << "  collectives  " << moved << " into rank 0\n";
  out << "  time         " << time.count() << " ms\n";
  out << "  error        " << error << " at most, against one rank\n";
  if (error > 1e-4F || std::isnan(error)) throw std::runtime_error(name + std::string(" differs from one rank"));
}

template <class Tensor>
void report_sharding(std::ostream& out, const char* name, const Tensor& t) {
  out << "  " << name << t.shape() << ' ' << gs::spec_of<Tensor>{} << ", " << t.local_shape() << " on rank 0\n";
}

void run_layer(const Mesh& mesh) {
  const auto sharded = layer<dev>::random(mesh);
  const auto one_rank = layer<whole>::random(mesh).dense();
  const auto route = sharded.route();

  std::ostringstream out;
  out.precision(3);
  out << "shardings on " << mesh << " (" << mesh.transport() << "), with " << gs::backend_name() << '\n';
  report_sharding(out, "x   ", sharded.x);
  report_sharding(out, "wg  ", sharded.wg);
  report_sharding(out, "wi  ", sharded.wi);
  report_sharding(out, "wo  ", sharded.wo);

  out << "\ntop-2 routing of " << groups * tokens << " tokens, with " << route.capacity()
      << " slots per expert per group\n  expert loads ";
  for (const std::int64_t load : gs::to_vector(route.loads())) out << ' ' << load;
  out << "\n  dropped       " << gs::item(route.dropped()) << " tokens that found an expert full\n";
  out << "  balance loss  " << gs::item(route.balance_loss()) << '\n';

  report_form(out, mesh, "dense form", [&] { return sharded.dense(); }, one_rank);
  report_form(out, mesh, "sparse form", [&] { return sharded.sparse(); }, one_rank);
  if (mesh.rank() == 0) std::cout << out.str();
}

}  // namespace

int main(int argc, char** argv) { return gs::launch<Mesh>(argc, argv, {4}, run_layer); }
