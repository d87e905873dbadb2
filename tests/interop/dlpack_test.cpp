// numpy_test.py exchanges tensors with NumPy itself.

#include <gshard/interop/dlpack.hpp>

#include "support/meshes.hpp"

namespace test {
namespace {

/// A matrix of another library's, which counts its deletions.
struct foreign_matrix {
  numbers values;
  std::array<std::int64_t, 2> shape;
  std::array<std::int64_t, 2> strides;
  int deletions = 0;
  DLManagedTensor managed{{nullptr, {kDLCPU, 0}, 0, {}, nullptr, nullptr, 0}, nullptr, nullptr};

  DLManagedTensor* lent(std::size_t first = 0) {
    managed = {{values.data(), {kDLCPU, 0}, 2, {kDLFloat, 64, 1}, shape.data(), strides.data(), first * sizeof(double)},
               &deletions,
               [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
    return &managed;
  }
};

TEST_CASE("a shard goes out and comes back with no copy, and is not reused meanwhile") {
  on_lines([](const line& mesh) {
    auto t = gs::iota<gs::bfloat16, spec<whole, x>>(mesh, {2, 3});
    const void* const address = t.local().data();
    DLManagedTensor* const lent = gs::to_dlpack(t);
    CHECK((lent->dl_tensor.dtype.code == kDLBfloat && lent->dl_tensor.shape[1] == t.local_shape()[1]));
    t = std::move(t) + 1;
    const auto back = gs::from_dlpack<gs::bfloat16, spec<whole, x>>(mesh, {2, 3}, lent);
    CHECK(back.local().data() == address);
    CHECK(values_of(back) == numbers{0, 1, 2, 3, 4, 5});
  });
}

TEST_CASE("a foreign shard may have any strides, is never written, and is given back once") {
  on_line(2, [](const line& mesh) {
    foreign_matrix m{{0, 1, 2, 3, 4, 5}, {2, 3}, {3, 1}};
    const auto taken = [&](std::size_t first) {
      return gs::from_dlpack<double, spec<x, whole>>(mesh, {4, 3}, m.lent(first));
    };
    CHECK(local_values(taken(0) + 1) == numbers{1, 2, 3, 4, 5, 6});
    m.strides = {-1, 2};
    CHECK(local_values(taken(1)) == numbers{1, 3, 5, 0, 2, 4});
    m.strides = {0, 1};
    CHECK(local_values(taken(3)) == numbers{3, 4, 5, 3, 4, 5});
    CHECK(m.deletions == 3);

    CHECK_ERROR((gs::from_dlpack<float, spec<x, whole>>(mesh, {4, 3}, m.lent())), invalid_argument, "are not float");
    CHECK_ERROR((gs::from_dlpack<double, spec<x, whole>>(mesh, {3, 3}, m.lent())), invalid_argument,
                "from_dlpack: its shape is [2, 3], but the shard of rank 1 is [1, 3]");
    m.values[0] = mesh.rank();
    CHECK_ERROR((gs::from_dlpack<double, spec<whole, whole>>(mesh, {2, 3}, m.lent())), invalid_argument, "replica");
    m.lent()->dl_tensor.device.device_type = kDLMetal;
    CHECK_ERROR((gs::from_dlpack<double, spec<x, whole>>(mesh, {4, 3}, &m.managed)), invalid_argument, "device type 8");
    CHECK(m.deletions == 7);
  });
}

}  // namespace
}  // namespace test
