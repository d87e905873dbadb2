// The jobs of `scripts/compare network`, each on one axis of all the ranks. It prints one job's time and traffic as
// JSON.
//
//   network JOB REPEATS                  under mpirun
//   network JOB RANKS TOPOLOGY_FILE      a dry run's prediction

#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <functional>
#include <gshard/gshard.hpp>
#include <iostream>
#include <map>
#include <string>
#include <vector>

namespace {

namespace gs = gshard;
using gs::spec;
using gs::whole;

struct host : gs::axis<"host"> {};
using Mesh = gs::mesh<host>;
using job = std::function<void()>;

template <class... Splits>
using tensor = gs::sharded_tensor<float, Mesh, spec<Splits...>>;

constexpr std::int64_t floats = std::int64_t{16} << 20;  // 64 MB on each rank, before or after
constexpr std::int64_t width = 1024;
constexpr std::int64_t tokens = 512;  // for each rank

template <class Spec>
auto drawn(const Mesh& mesh, const std::array<std::int64_t, 2>& shape, std::uint64_t seed) {
  return gs::random::normal<float, Spec>(mesh, shape, gs::random::key(seed)) / std::sqrt(width);
}

auto addends(const Mesh& mesh, std::int64_t count) {
  return gs::zeros<float, gs::partial<spec<whole>, host>>(mesh, {count});
}

/// Eight residual ReLU blocks.
template <class Rows>
struct blocks {
  std::vector<std::array<tensor<Rows, whole>, 2>> all;

  GSHARD_FIELDS(all)

  static blocks random(const Mesh& mesh) {
    blocks w;
    for (std::uint64_t i = 0; i < 16; i += 2)
      w.all.push_back(
          {drawn<spec<Rows, whole>>(mesh, {width, width}, i), drawn<spec<Rows, whole>>(mesh, {width, width}, i + 1)});
    return w;
  }

  template <class X>
  [[nodiscard]] X run(X x, std::size_t first, std::size_t stop) const {
    const auto linear = [](const X& in, const auto& w) { return gs::nn::linear<gs::spec_of<X>>(in, w); };
    for (std::size_t i = first; i < stop; ++i) x = linear(gs::relu(linear(x, all[i][0])), all[i][1]) + x;
    return x;
  }
};

/// `Rows` splits the weights as well, as FSDP does.
template <class Rows>
job data_parallel_step(const Mesh& mesh) {
  auto w = blocks<Rows>::random(mesh);
  return [w, optimizer = gs::optimizer(gs::adamw{.learning_rate = 1e-5}, w),
          x = drawn<spec<host, whole>>(mesh, {tokens * mesh.size(), width}, 99)]() mutable {
    const auto loss_of = [&](const blocks<Rows>& traced) {
      const auto y = traced.run(x, 0, traced.all.size());
      return gs::mean(y * y);
    };
    optimizer.step(w, gs::value_and_grad(loss_of, w).gradients);
  };
}

struct staged_blocks {
  using rows = tensor<whole, whole>;

  static std::size_t first_of(int index, const Mesh& mesh) { return static_cast<std::size_t>(8 * index / mesh.size()); }

  static rows between(const rows& x) { return gs::declare<float, spec<whole, whole>>(x.mesh(), x.shape()); }
  static rows first(const blocks<whole>& /*w*/, const rows& x) { return x; }
  static rows stage(const blocks<whole>& w, const rows& y, const rows& /*x*/, int index) {
    return w.run(y, first_of(index, y.mesh()), first_of(index + 1, y.mesh()));
  }
  static tensor<> last(const blocks<whole>& /*w*/, const rows& y, const rows& /*x*/) { return gs::mean(y * y); }
};

job pipeline_step(const Mesh& mesh) {
  auto w = blocks<whole>::random(mesh);
  for (int index = 0; index < mesh.size(); ++index) {
    for (std::size_t i = staged_blocks::first_of(index, mesh); i < staged_blocks::first_of(index + 1, mesh); ++i)
      gs::keep_on_stage<host>(w.all[i], index);
  }
  return [w, optimizer = gs::optimizer(gs::adamw{.learning_rate = 1e-5}, w),
          batches = std::vector(6, drawn<spec<whole, whole>>(mesh, {tokens / 2, width}, 99))]() mutable {
    optimizer.step(w, gs::pipeline_value_and_grad<host>(staged_blocks{}, w, batches).gradients);
  };
}

job moe_layer(const Mesh& mesh, bool trains) {
  using experts = gs::moe::swiglu_experts<float, Mesh, host>;
  const std::int64_t count = std::int64_t{8} * mesh.size();
  const gs::moe::layer<float, Mesh, host, gs::moe::top_k, experts> layer(
      {.k = 2}, drawn<spec<whole, whole>>(mesh, {width, count}, 1),
      experts::random(mesh, {count, width, width}, gs::random::key(2)));
  const auto x =
      gs::random::normal<float, spec<host, whole, whole>>(mesh, {mesh.size(), 4 * tokens, width}, gs::random::key(3));
  if (!trains) return [=] { static_cast<void>(layer(x)); };
  return [both = std::pair(layer, x)] {
    static_cast<void>(
        gs::value_and_grad([](const auto& traced) { return gs::sum(traced.first(traced.second).y); }, both));
  };
}

job split_attention(const Mesh& mesh) {
  const auto draw = [&](std::int64_t heads) {
    return gs::random::normal<float, spec<whole, host, whole, whole>>(mesh, {1, 4096, heads, 128}, gs::random::key(1));
  };
  return [qkv = std::array{draw(8), draw(2), draw(2)}] {
    const auto loss_of = [](const auto& in) {
      return gs::sum(gs::nn::attention(in[0], in[1], in[2], {.causal = true}));
    };
    static_cast<void>(gs::value_and_grad(loss_of, qkv));
  };
}

/// A thousand of them, each of 16 floats.
job small_all_reduces(const Mesh& mesh, bool is_bare) {
  return [is_bare, x = addends(mesh, 16)] {
    std::array<float, 16> in{};
    std::array<float, 16> out{};
    for (int i = 0; i < 1000; ++i) {
      if (is_bare) MPI_Allreduce(in.data(), out.data(), 16, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      if (!is_bare) static_cast<void>(gs::all_reduce<host>(x));
    }
  };
}

job job_named(const std::string& name, const Mesh& mesh) {
  if (name == "all_reduce") return [x = addends(mesh, floats)] { static_cast<void>(gs::all_reduce<host>(x)); };
  if (name == "reduce_scatter") return [x = addends(mesh, floats)] { static_cast<void>(gs::split<0, host>(x)); };
  if (name == "all_gather")
    return [x = gs::zeros<float, spec<host>>(mesh, {floats})] { static_cast<void>(gs::replicate(x)); };
  if (name == "all_to_all") {
    return [x = gs::zeros<float, spec<host, whole, whole>>(mesh, {mesh.size(), mesh.size(), floats / mesh.size()})] {
      static_cast<void>(gs::shard<spec<whole, host, whole>>(x));
    };
  }
  if (name == "small" || name == "small_bare") return small_all_reduces(mesh, name == "small_bare");
  if (name == "moe" || name == "moe_training") return moe_layer(mesh, name == "moe_training");
  if (name == "data_parallel") return data_parallel_step<whole>(mesh);
  if (name == "fsdp") return data_parallel_step<host>(mesh);
  if (name == "pipeline") return pipeline_step(mesh);
  if (name == "attention") return split_attention(mesh);
  throw std::runtime_error("there is no job " + name);
}

void print(double seconds, const gs::traffic_count& moved, double runs) {
  std::cout << R"({"seconds": )" << seconds << R"(, "communicating": )" << moved.seconds / runs << R"(, "bytes": )"
            << std::llround(static_cast<double>(moved.bytes) / runs) << "}\n";
}

/// The median of the slowest rank's times, after one run that warms up.
void measure(const Mesh& mesh, const job& run, int repeats) {
  run();
  std::vector<double> times;
  gs::traffic_count moved;
  for (int i = 0; i < repeats; ++i) {
    mesh.fence();
    const gs::traffic before = mesh.traffic();
    const auto start = std::chrono::steady_clock::now();
    run();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    const gs::traffic_count own = (mesh.traffic() - before).total();
    moved = {0, moved.bytes + own.bytes, moved.seconds + mesh.all_reduce(own.seconds, gs::reduce_op::min)};
    times.push_back(mesh.all_reduce(taken.count(), gs::reduce_op::max));
  }
  std::ranges::sort(times);
  if (mesh.rank() == 0) print(times[times.size() / 2], moved, repeats);
}

void predict(const std::string& name, int ranks, const std::string& topology) {
  const auto steps = [&](const Mesh& mesh) {
    const job run = job_named(name, mesh);
    for (int i = 0; i < 3; ++i) {
      mesh.begin_step();
      run();
    }
  };
  const gs::cost step = gs::dry_run<Mesh>({ranks}, gs::topology::named(topology), steps).step;
  print(step.seconds, step.traffic.total(), 1);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> given(argv + 1, argv + argc);
  if (given.size() < 2) throw std::runtime_error("name a job and its repeats");
  const int number = std::max(std::stoi(given[1]), 1);
  if (given.size() == 2)
    return gs::launch<Mesh>(argc, argv, {gs::rest},
                            [&](const Mesh& mesh) { measure(mesh, job_named(given[0], mesh), number); });
  predict(given[0], number, given[2]);
} catch (const std::exception& fault) {
  std::cerr << "network: " << fault.what() << '\n';
  return 1;
}
