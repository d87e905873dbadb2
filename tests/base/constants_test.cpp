// GCC 12.1 and 12.2 miscompile this for AVX-512 unless they get the flags that gshard's CMake targets add. Only the
// optimiser makes the mistake, so this file is optimised even when the other tests are not.

#include <doctest/doctest.h>

#include <vector>

namespace test {
namespace {

[[gnu::noinline]] std::vector<double> ones_then_zeros() { return std::vector<double>{1, 1, 0, 0}; }

TEST_CASE("a constant that ends in zeros is copied whole") {
  const std::vector<double> values = ones_then_zeros();
  CHECK(values.at(1) == 1);
  CHECK(values.at(2) == 0);
  CHECK(values.at(3) == 0);
}

}  // namespace
}  // namespace test
