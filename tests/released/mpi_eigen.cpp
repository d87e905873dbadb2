// A program that owns MPI and keeps its tokens in Eigen adds a sharded MoE layer, and checks it against plain Eigen.
#include <mpi.h>

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <gshard/gshard.hpp>
#include <gshard/interop/eigen.hpp>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace {

namespace gs = gshard;
using Eigen::MatrixXf;
using gs::whole;

struct dev : gs::axis<"dev"> {};
using Mesh = gs::mesh<dev>;

constexpr int E = 4;  // On three processes, the last has no expert.
constexpr int M = 6;
constexpr int H = 10;

struct Weights {
  MatrixXf gate;  // M x E
  MatrixXf wi;    // The experts' M x H matrices, one below the other
  MatrixXf wo;    // And their H x M ones
};

MatrixXf scattered(int rows, int columns, int seed) {
  const auto value = [&](Eigen::Index i, Eigen::Index j) {
    return std::sin(static_cast<float>(i * i * 7 + i * j + j * j * 3 + seed));
  };
  return MatrixXf::NullaryExpr(rows, columns, value);
}

// Each token, a row, goes to its two best experts.
MatrixXf reference(const MatrixXf& x, const Weights& w) {
  MatrixXf y = MatrixXf::Zero(x.rows(), M);
  for (Eigen::Index t = 0; t < x.rows(); ++t) {
    const Eigen::RowVectorXf p = (x.row(t) * w.gate).array().exp();
    std::vector<int> order(E);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, [&](int a, int b) { return p[a] > p[b]; });
    for (const Eigen::Index e : {order[0], order[1]})
      y.row(t) += p[e] / (p[order[0]] + p[order[1]]) * (x.row(t) * w.wi.middleRows(e * M, M)).cwiseMax(0.F) *
                  w.wo.middleRows(e * H, H);
  }
  return y;
}

MatrixXf sharded(const Mesh& mesh, const MatrixXf& tokens, const Weights& w) {
  using experts = gs::moe::relu_experts<float, Mesh, dev>;
  using split = gs::spec<dev, whole, whole>;
  const gs::moe::layer<float, Mesh, dev, gs::moe::top_k, experts> layer(
      {.k = 2}, gs::from_global<gs::spec<whole, whole>>(mesh, {M, E}, w.gate),
      {.wi = gs::from_global<split>(mesh, {E, M, H}, w.wi), .wo = gs::from_global<split>(mesh, {E, H, M}, w.wo)});

  // Each process is one group, padded to the longest.
  const std::int64_t n = tokens.rows();
  const std::int64_t G = mesh.size();
  const std::int64_t S = mesh.all_reduce(n, gs::reduce_op::max);
  MatrixXf padded = MatrixXf::Zero(S, M);
  padded.topRows(n) = tokens;
  const auto x = gs::from_local<split>(mesh, {G, S, M}, padded);
  const auto lengths = gs::from_local<gs::spec<dev, whole>>(mesh, {G, 1}, std::vector{n});
  const auto padding = gs::iota<std::int64_t, gs::spec<dev, whole>, 1>(mesh, {G, S}) >= lengths;

  const auto out = layer(x, {.padding = padding});
  if (gs::item(gs::sum(out.route.loads())) != 2 * mesh.all_reduce(n)) throw std::runtime_error("padding was routed");
  return gs::as_eigen(out.y.local()).topRows(n);
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int wrong = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  const Weights w{scattered(M, E, 1), scattered(E * M, H, 2), scattered(E * H, M, 3)};
  try {
    const Mesh mesh(MPI_COMM_WORLD, {gs::rest});
    for (const int n : {5 + 3 * rank, rank == 1 ? 0 : 7 - rank % 3}) {  // The second leaves a process with no tokens.
      const MatrixXf tokens = scattered(n, M, 4 + rank);
      const float error = (sharded(mesh, tokens, w) - reference(tokens, w)).norm();
      std::cout << "rank " << rank << ": " << n << " tokens, error " << error << '\n';
      if (!(error < 1e-4F)) wrong = 1;
    }
  } catch (const std::exception& e) {
    std::cerr << "rank " << rank << ": " << e.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 2);
  }

  MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  MPI_Finalize();
  return wrong;
}
