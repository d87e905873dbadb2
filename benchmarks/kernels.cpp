// Times single kernels on one rank, in bfloat16 on a GPU and in float on a CPU. It takes a file of sizes such as
// peers/kernels.json, and prints a line of JSON for each kernel, from which compare/compare_kernels.py makes a table.

#include <algorithm>
#include <chrono>
#include <fstream>
#include <functional>
#include <gshard/gshard.hpp>
#include <gshard/moe/impl/expert_products.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

namespace {

namespace gs = gshard;
namespace moe = gs::moe;
using gs::spec, gs::whole, gs::detail::access;
struct dev : gs::axis<"dev"> {};
using Mesh = gs::mesh<dev>;
using number = std::conditional_t<gs::detail::on_gpu, gs::bfloat16, float>;
using matrix_spec = spec<whole, whole>;
using stack_spec = spec<dev, whole, whole>;

constexpr const char* device = gs::detail::on_gpu ? "gpu" : "cpu";

struct bench {
  Mesh mesh;
  nlohmann::json sizes;

  std::int64_t operator[](const char* name) const { return sizes.at(name); }

  template <class Spec, class T = number>
  [[nodiscard]] auto random(const gs::shape<gs::sharded_tensor<T, Mesh, Spec>::ndim>& shape) const {
    return gs::random::normal<T, Spec>(mesh, shape, gs::random::key(0));
  }

  /// The median of seven rounds, after two. A round queues several calls, which hides a GPU's launches.
  void time(const char* name, const std::function<void()>& call) const {
    const std::int64_t calls = (*this)["calls"];
    std::array<double, 9> times{};
    for (double& taken : times) {
      mesh.fence();
      const auto start = std::chrono::steady_clock::now();
      for (std::int64_t i = 0; i < calls; ++i) call();
      mesh.fence();
      taken = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
    }
    std::sort(times.begin() + 2, times.end());
    const nlohmann::json line{{"workload", name}, {"device", device}, {"ms", times[5] / static_cast<double>(calls)}};
    std::cout << line << '\n' << std::flush;
  }
};

template <class... Results>
void use(const Results&... /*results*/) {}

void time_ceilings(const bench& b) {
  const auto x = b.random<matrix_spec>({b["rows"], b["width"]});
  const gs::detail::array& from = access::get("copy", x);
  const gs::detail::array to = uninitialized_like("copy", from, from.type);
#ifdef GSHARD_DETAIL_GPU
  b.time("copy", [&] {
    gs::detail::gpu::copy(to.storage.get(), from.storage.get(), from.data().bytes(), to.space().stream());
  });
#else
  b.time("copy", [&] { copy(to.space(), to.data(), from.data()); });
#endif
  const auto square = b.random<matrix_spec>({b["gemm"], b["gemm"]});
  b.time("gemm", [&] { use(gs::einsum<"ab,bc->ac">(square, square)); });
}

void time_rows(const bench& b) {
  const auto x = b.random<matrix_spec>({b["rows"], b["width"]});
  const auto dy = x * 2;
  const auto scale = b.random<spec<whole>>({b["width"]});
  b.time("add", [&] { use(x + dy); });
  b.time("sum", [&] { use(gs::sum<1>(x)); });
  b.time("softmax", [&] { use(gs::softmax(x)); });
  b.time("softmax/train", [&] { use(gs::vjp([](const auto& at) { return gs::softmax(at); }, x).second(dy)); });
  b.time("rms_norm", [&] { use(gs::nn::rms_norm(x, scale)); });
  const auto norm = [](const auto& at) { return gs::nn::rms_norm(at.first, at.second); };
  b.time("rms_norm/train", [&] { use(gs::vjp(norm, std::pair(x, scale)).second(dy)); });
  b.time("layer_norm", [&] { use(gs::nn::layer_norm(x, scale, scale)); });
  b.time("cumsum", [&] { use(gs::cumsum<1>(x)); });
  const auto logits = gs::reshape<matrix_spec>(x, {x.size() / b["vocabulary"], b["vocabulary"]});
  const auto labels = gs::argmax<1>(logits);
  b.time("argmax", [&] { use(gs::argmax<1>(logits)); });
  b.time("top_50", [&] { use(gs::largest(logits, 50)); });
  b.time("cross_entropy", [&] { use(gs::nn::cross_entropy(logits, labels)); });
}

void time_experts(const bench& b) {
  const auto x = b.random<stack_spec>({1, b["rows"], b["width"]});
  const auto logits = b.random<stack_spec, float>({1, b["rows"], b["experts"]});
  const moe::top_k router{.k = b["k"]};
  b.time("routing", [&] { use(router(logits)); });
  const auto route = router(logits);
  const auto dispatched = [&] {
    auto rows = moe::dispatch<dev>(x, route);
    use(rows.local());  // or a CPU would leave the work to the experts
    return rows;
  };
  b.time("dispatch", dispatched);
  const auto rows = dispatched();
  b.time("combine", [&] { use(moe::combine(rows, route)); });

  const auto weights = b.random<stack_spec>({b["experts"], b["width"], b["hidden"]});
  b.time("grouped", [&] { use(moe::grouped_matmul(rows, weights)); });
  const gs::detail::array& in = access::get("grouped", rows);
  const gs::detail::array& w = access::get("grouped", weights);
  const gs::detail::array dy = access::get("grouped", moe::grouped_matmul(rows, weights));
  const gs::detail::expert_products products("grouped", access::plan_of(rows), in.type, b["width"], {});
  b.time("grouped/input_gradient", [&] { products.input_gradient(dy, w, uninitialized_like("grouped", in, in.type)); });
  b.time("grouped/weight_gradient",
         [&] { products.weight_gradient(in, dy, uninitialized_like("grouped", w, w.type)); });
}

void time_attention(const bench& b) {
  using heads_spec = spec<whole, whole, whole, whole>;
  const auto q = b.random<heads_spec>({b["sequences"], b["length"], b["heads"], b["depth"]});
  const auto k = b.random<heads_spec>({b["sequences"], b["length"], b["groups"], b["depth"]});
  const std::array inputs{q, k, k * 2};
  const auto attend = [](const auto& at) { return gs::nn::attention(at[0], at[1], at[2], {.causal = true}); };
  b.time("attention", [&] { use(attend(inputs)); });
  b.time("attention/train", [&] { use(gs::vjp(attend, inputs).second(q)); });
}

}  // namespace

int main(int argc, char** argv) {
  return gs::launch<Mesh>(argc, argv, {1}, [&](const Mesh& mesh) {
    std::ifstream file(argc == 2 ? argv[1] : "");
    if (!file) throw std::runtime_error("kernels: give it a file of sizes, such as benchmarks/peers/kernels.json");
    const bench b{mesh, nlohmann::json::parse(file).at(device)};
    for (const auto group : {time_ceilings, time_rows, time_experts, time_attention}) group(b);
  });
}
