// Passes a tensor of more than 2^31 elements through a collective, an einsum and a checkpoint: huge_tensor FOLDER.
// It needs 20 GB of memory and 5 GB in the folder.

#include <algorithm>
#include <cstdint>
#include <gshard/gshard.hpp>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

namespace huge {
namespace {

namespace gs = gshard;
using gs::bfloat16, gs::spec, gs::whole;

struct dev : gs::axis<"dev"> {};
using Mesh = gs::mesh<dev>;

constexpr std::int64_t rows = (1 << 16) + 65;
constexpr std::int64_t columns = 1 << 15;

/// Small whole numbers, which bfloat16 holds exactly. The periods are prime, so an offset that wraps changes them.
float value_at(std::int64_t row, std::int64_t column) { return static_cast<float>(row % 127 + column % 113); }

auto make_matrix(const Mesh& mesh) {
  const auto fill = [](std::int64_t size, auto value) {
    std::vector<bfloat16> values;
    values.reserve(static_cast<std::size_t>(size));
    for (std::int64_t i = 0; i < size; ++i) values.emplace_back(value(i));
    return values;
  };
  return gs::from_global<spec<dev, whole>>(mesh, {rows, 1}, fill(rows, [](auto i) { return value_at(i, 0); })) +
         gs::from_global<spec<whole>>(mesh, {columns}, fill(columns, [](auto i) { return value_at(0, i); }));
}

/// Every element, a few rows at a time. The first column is this one of the matrix.
void check(const char* stage, const auto& t, std::int64_t first_column = 0) {
  constexpr std::int64_t block = 256;
  for (std::int64_t first = 0; first < rows; first += block) {
    const std::int64_t last = std::min(first + block, rows);
    const std::vector<bfloat16> values = gs::to_vector(gs::slice<0>(t, first, last));
    const bfloat16* next = values.data();
    for (std::int64_t row = first; row < last; ++row) {
      for (std::int64_t column = first_column; column < columns; ++column) {
        if (static_cast<float>(*next++) != value_at(row, column))
          throw std::runtime_error(std::string(stage) + " is wrong in row " + std::to_string(row));
      }
    }
  }
  if (t.mesh().rank() == 0) std::cout << stage << ": " << t.shape() << " is right\n" << std::flush;
}

void run_rank(const Mesh& mesh, const std::string& folder) {
  constexpr std::int64_t needed = 4 * rows * columns;
  if (mesh.all_reduce(mesh.memory_limit(), gs::reduce_op::min) < needed) {
    std::cout << "Skipped: a rank has too little memory.\n";
    return;
  }
  auto split = make_matrix(mesh);
  {
    const auto gathered = gs::all_gather<dev>(std::move(split));
    check("all_gather", gathered);
    const auto last_columns = gs::iota<std::int32_t, spec<whole>>(mesh, {8}) + (columns - 8);
    check("einsum", gs::einsum<"rc,kc->rk">(gathered, gs::one_hot<bfloat16>(last_columns, columns)), columns - 8);
    gs::save(folder, gathered);
  }
  auto loaded = gs::zeros<bfloat16, spec<dev, whole>>(mesh, {rows, columns});
  gs::load(folder, loaded);
  check("save and load", loaded);
}

}  // namespace
}  // namespace huge

int main(int argc, char** argv) {
  return gshard::launch<huge::Mesh>(argc, argv, {2}, [&](const huge::Mesh& mesh) {
    if (argc != 2) throw std::runtime_error("name a folder for the checkpoint");
    huge::run_rank(mesh, argv[1]);
  });
}
