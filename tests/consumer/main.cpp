#include <stdexcept>

#include "model.hpp"

int main(int argc, char** argv) {
  return gshard::launch<Mesh>(argc, argv, {3}, [](const Mesh& mesh) {
    const float total = sum_of_gram_matrix(gshard::full<float, gshard::spec_of<matrix>>(mesh, {20, 10}, 2));
    if (total != 10 * 10 * 20 * 4) throw std::runtime_error("wrong total");
  });
}
