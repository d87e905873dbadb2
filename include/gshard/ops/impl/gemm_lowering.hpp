#pragma once

// Finds a batched GEMM in the product of two labelled views.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "gshard/backend/gemm.hpp"
#include "gshard/ops/impl/factor.hpp"

namespace gshard::detail {

/// The operands a and b, then the result c.
using gemm_factors = std::array<factor, 3>;

/// Which of a, b and c have a label: bits 0, 1 and 2.
enum class role : std::uint8_t { depth = 0b011, rows = 0b101, columns = 0b110, batch = 0b111 };

inline labels labels_in_role(const gemm_factors& f, role wanted) {
  labels found;
  for (const char label : f[wanted == role::columns ? 1 : 0].names) {
    unsigned holders = 0;
    for (std::size_t i = 0; i < f.size(); ++i) holders |= f[i].names.contains(label) ? 1U << i : 0U;
    if (holders == static_cast<unsigned>(wanted)) found.push_back(label);
  }
  return found;
}

/// One matrix dimension for each role but the batch; the loops that could not merge into those go round the GEMM.
class gemm_lowering {
 public:
  using loop = strided_loops<3>::loop;

  /// A CPU takes any strides, and takes the loops back into the product. Only b may be packed.
  gemm_lowering(const gemm_factors& f, const by_label<index_t>& sizes, bool any_strides = false)
      : batch_(merged(f, sizes, role::batch)),
        loops_{merged(f, sizes, role::rows), merged(f, sizes, role::columns), merged(f, sizes, role::depth)},
        rounds_result_(is_narrow(f[2].data.type)),
        any_strides_(any_strides) {
    index_t best = 0;
    for (int m = 0; m < loops_[0].size(); ++m) {
      for (int n = 0; n < loops_[1].size(); ++n) {
        for (int k = 0; k < loops_[2].size(); ++k) {
          const matrix_product shape = product_of(f, {m, n, k});
          const index_t volume = shape.c.rows * shape.c.columns * shape.a.columns;
          if (volume <= best || !(any_strides || shape.suits_gemm())) continue;
          best = volume;
          chosen_ = {m, n, k};
        }
      }
    }
  }

  /// False when a matrix dimension is so short, beside the loops left round it, that copying would be faster.
  [[nodiscard]] bool efficient() const {
    constexpr index_t long_enough = 32;
    for (std::size_t i = 0; i < loops_.size() && !any_strides_; ++i) {
      index_t whole = 1;
      for (const loop& part : loops_[i]) whole *= part.extent;
      // Summing into a narrow type in several passes would round after each.
      const index_t needed = i == 2 && rounds_result_ ? whole : std::min(whole, long_enough);
      if (loops_[i][chosen_[i]].extent < needed) return false;
    }
    return true;
  }

  void run(executor& space, const gemm_factors& f, dtype type, bool accumulate = false) const {
    strided_loops<3, max_dims> batch;
    strided_loops<2> depth;
    for (const loop& part : batch_) batch.nest(part);
    for (std::size_t i = 0; i < loops_.size(); ++i) {
      for (int j = 0; j < loops_[i].size(); ++j) {
        const loop& part = loops_[i][j];
        if (j == chosen_[i]) continue;
        if (i < 2) batch.nest(part);
        if (i == 2) depth.nest({part.extent, {part.strides[0], part.strides[1]}});
      }
    }
    matrix_product product = product_of(f, chosen_);
    product.b.packed = f[1].packed;
    if (f[1].packed && f[2].names.contains(f[1].names[0])) product.b.packed.is_transposed = !f[1].packed.is_transposed;
    gemm(space, {std::array{product}, type, {.accumulate = accumulate}, batch, depth});
  }

 private:
  /// Each list starts with a loop of one pass, for a matrix dimension that no label can supply.
  using loop_list = fixed_vector<loop, max_dims + 1>;

  static loop_list merged(const gemm_factors& f, const by_label<index_t>& sizes, role wanted) {
    loop_list loops{loop{}};
    for (const char label : labels_in_role(f, wanted)) {
      if (sizes[label] == 1) continue;
      loop next{sizes[label], {f[0].stride_of(label), f[1].stride_of(label), f[2].stride_of(label)}};
      for (int i = loops.size() - 1; i > 0; --i) {
        const bool is_inner = strided_loops<3>::continues(loops[i], next);
        if (!is_inner && !strided_loops<3>::continues(next, loops[i])) continue;
        next = {next.extent * loops[i].extent, is_inner ? next.strides : loops[i].strides};
        loops.erase(i);
        i = loops.size();
      }
      loops.push_back(next);
    }
    return loops;
  }

  [[nodiscard]] matrix_product product_of(const gemm_factors& f, const std::array<int, 3>& choice) const {
    const loop& m = loops_[0][choice[0]];
    const loop& n = loops_[1][choice[1]];
    const loop& k = loops_[2][choice[2]];
    return {{f[0].data.data, f[0].data.type, m.extent, k.extent, m.strides[0], k.strides[0]},
            {f[1].data.data, f[1].data.type, k.extent, n.extent, k.strides[1], n.strides[1]},
            {f[2].data.data, f[2].data.type, m.extent, n.extent, m.strides[2], n.strides[2]}};
  }

  loop_list batch_;
  std::array<loop_list, 3> loops_;  // rows, columns, depth
  bool rounds_result_;
  bool any_strides_;
  std::array<int, 3> chosen_{};
};

/// The factors as they would be if those in the bit set `copied` were dense matrices in batches. Each role's labels
/// follow the memory order of a factor that stays, so that they merge there too. The copies have no memory yet.
inline gemm_factors repacked(const gemm_factors& f, const by_label<index_t>& sizes, unsigned copied) {
  gemm_factors result = f;
  for (std::size_t i = 0; i < f.size(); ++i) {
    if ((copied >> i & 1U) == 0) continue;
    labels order;
    for (const role part : {role::batch, role::rows, role::depth, role::columns}) {
      if ((static_cast<unsigned>(part) >> i & 1U) == 0) continue;
      const unsigned staying = static_cast<unsigned>(part) & ~copied;
      const factor& guide =
          f[static_cast<std::size_t>(std::countr_zero(staying != 0 ? staying : static_cast<unsigned>(part)))];
      labels names = labels_in_role(f, part);
      while (!names.empty()) {
        const char outermost = *std::ranges::max_element(names, {}, [&](char label) { return guide.stride_of(label); });
        order.push_back(outermost);
        names.erase(names.find(outermost));
      }
    }
    dims shape;
    for (const char label : order) shape.push_back(sizes[label]);
    const factor packed{order, view::dense(nullptr, f[i].data.type, shape), nullptr};
    result[i].data.data = nullptr;
    for (int d = 0; d < order.size(); ++d) result[i].data.strides[d] = packed.stride_of(f[i].names[d]);
  }
  return result;
}

/// The bit set of factors to copy: none if strides allow, else as few elements as will do.
inline unsigned cheapest_copies(const gemm_factors& f, const by_label<index_t>& sizes) {
  const auto cost = [&](unsigned copied) {
    index_t elements = 0;
    for (std::size_t i = 0; i < f.size(); ++i) elements += (copied >> i & 1U) != 0 ? f[i].data.size() : 0;
    return elements;
  };
  unsigned best = 0b111;
  for (unsigned copied = 0; copied < 0b111; ++copied) {
    if (cost(copied) < cost(best) && gemm_lowering(repacked(f, sizes, copied), sizes).efficient()) best = copied;
  }
  return best;
}

/// c = a·b, where every label is in at least two of them and none has size 0.
inline void multiply_by_gemm(executor& space, const gemm_factors& f, const by_label<index_t>& sizes, dtype type) {
  if (const gemm_lowering direct(f, sizes, space.tiles_for_cache()); direct.efficient())
    return direct.run(space, f, type);
  gemm_factors packed = repacked(f, sizes, cheapest_copies(f, sizes));
  for (std::size_t i = 0; i < f.size(); ++i) {
    if (packed[i].data.data != nullptr) continue;
    packed[i].owner = space.allocate("einsum", f[i].data.bytes());
    packed[i].data.data = packed[i].owner.get();
    if (i < 2) copy(space, packed[i].data, f[i].data);
  }
  gemm_lowering(packed, sizes).run(space, packed, type);
  if (packed[2].data.data != f[2].data.data) copy(space, f[2].data, packed[2].data);
}

}  // namespace gshard::detail
