#pragma once

// Hands a rank's attention to a library's fused kernel, if it has one and the call is plain enough. Both passes speak
// in the tiles' softmax states, so either may fall to the tiles whatever the other did.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <optional>

#include "gshard/backend/attention_library.hpp"
#include "gshard/base/impl/environment.hpp"
#include "gshard/nn/impl/tiled_attention.hpp"

namespace gshard::detail {

/// Between states [B, queries, H] and log-sums [B, H, queries].
struct log_total_kernel {
  index_t queries;
  index_t heads;
  bool to_states;
  softmax_state<float>* states;
  float* log_totals;

  GSHARD_FUNCTION void operator()(index_t at) const {
    float& log_total = log_totals[(at / heads / queries * heads + at % heads) * queries + at / heads % queries];
    if (to_states) states[at] = {log_total, 1};
    if (!to_states) log_total = states[at].peak + std::log(states[at].total);
  }
};

class fused_attention {
 public:
  static constexpr const char* operation = "nn::attention";

  /// The arguments are the tiles', for a sequence that is not split. Decoding is left to the tiles, since its keys grow
  /// with every token and each new size would need a new kernel.
  static std::optional<fused_attention> of(const array& q, const array& k, const array& v,
                                           const attention_call& options, index_t folded) {
    const auto is_every_key = [&](index_t count) { return count == k.shape[1]; };
    const bool is_plain = !options.padding.ranks && !options.mask.ranks && !options.bias.ranks && q.shape[1] > 1 &&
                          is_every_key(options.key_count.value_or(k.shape[1])) &&
                          std::ranges::all_of(options.key_counts, is_every_key) && (options.causal || !options.window);
    const auto is_usable = [](const array& x) {
      return x.local.size() > 0 && reinterpret_cast<std::uintptr_t>(x.storage.get()) % 16 == 0;
    };
    if (!is_plain || !is_narrow(q.type) || !is_usable(q) || !is_usable(k) || !is_usable(v) || k.shape[3] % 8 != 0 ||
        v.shape[3] % 8 != 0 || !has_library(q.space()))
      return std::nullopt;
    const interval heads{q.local.offset[2] * folded, q.local.shape[2] * folded};
    const index_t group_size = q.shape[2] * folded / k.shape[2];
    const index_t first = heads.offset / group_size;
    const index_t groups = ceil_div(heads.offset + heads.size, group_size) - first;
    if (groups > 1 && groups * group_size != heads.size) return std::nullopt;
    const index_t window = options.window.value_or(k.shape[1]);
    return fused_attention(
        q, k, v, first - k.local.offset[2],
        {q.local.shape[0], q.shape[1], k.shape[1], heads.size, groups, k.local.shape[2], k.shape[3], v.shape[3],
         window < k.shape[1] ? window : 0, static_cast<float>(score_scale(options, k.shape[3])), options.causal,
         q.type == dtype::bf16});
  }

  /// False if the library has no kernel.
  [[nodiscard]] bool attend(const array& y, const view& states) const {
    const scratch log_totals = new_log_totals();
    if (!run(arrays_for(y, log_totals), 2)) return false;
    move_log_totals(states, log_totals, true);
    return true;
  }

  /// The same. The gradients of k and v start as zeros.
  [[nodiscard]] bool fill_gradients(const array& y, const view& states, const attention_gradients& d) const {
    if (reinterpret_cast<std::uintptr_t>(d.y.storage.get()) % 16 != 0) return false;
    const scratch log_totals = new_log_totals();
    move_log_totals(states, log_totals, false);
    const array dq = d.q.ranks ? d.q : blank_like(operation, q_, q_.type);
    const scratch dk(space(), operation, k_.type, used_groups(k_).shape);
    const scratch dv(space(), operation, v_.type, used_groups(v_).shape);
    attention_arrays arrays = arrays_for(y, log_totals);
    arrays.dy = d.y.storage.get();
    arrays.dq = dq.storage.get();
    arrays.dk = dk.data.data;
    arrays.dv = dv.data.data;
    if (!run(arrays, 5)) return false;
    if (d.k.ranks) copy_converting(space(), used_groups(d.k), dk.data);
    if (d.v.ranks) copy_converting(space(), used_groups(d.v), dv.data);
    return true;
  }

 private:
  fused_attention(array q, array k, array v, index_t first_group, const attention_sizes& sizes)
      : q_(std::move(q)), k_(std::move(k)), v_(std::move(v)), first_group_(first_group), sizes_(sizes) {}

  static bool has_library(executor& space) {
    if (space.is_dry()) return false;
#ifdef GSHARD_HAS_CUDNN
    static const bool is_wanted = switch_setting("GSHARD_CUDNN").value_or(true);
    if (is_wanted) {
      const gpu::stream queue = space.stream();  // which selects the device
      if (!space.attention) as_backend_error([&] { space.attention = make_cudnn_attention(queue); });
    }
#endif
    return space.attention != nullptr;
  }

  static void as_backend_error(function_ref<void()> call) {
    try {
      call();
    } catch (const library_fault& fault) {
      fail(error_kind::backend, operation, ": ", fault.what());
    }
  }

  [[nodiscard]] executor& space() const { return q_.space(); }
  [[nodiscard]] view used_groups(const array& x) const { return x.data().slice(2, first_group_, sizes_.groups); }

  [[nodiscard]] scratch new_log_totals() const {
    return {space(), operation, dtype::f32, {sizes_.sequences, sizes_.heads, sizes_.queries}};
  }

  void move_log_totals(const view& states, const scratch& log_totals, bool to_states) const {
    space().for_each(log_totals.data.size(), 1,
                     log_total_kernel{sizes_.queries, sizes_.heads, to_states, as<softmax_state<float>>(states.data),
                                      as<float>(log_totals.data.data)});
  }

  [[nodiscard]] attention_arrays arrays_for(const array& y, const scratch& log_totals) const {
    return {q_.storage.get(), used_groups(k_).data, used_groups(v_).data, y.storage.get(),
            as<float>(log_totals.data.data)};
  }

  [[nodiscard]] bool offer(const attention_sizes& sizes, const attention_arrays& arrays) const {
    buffer workspace;
    bool has_run = false;
    as_backend_error([&] {
      has_run = space().attention->run(sizes, arrays, [&](std::size_t bytes) -> void* {
        return (workspace = space().allocate(operation, static_cast<index_t>(bytes))).get();
      });
    });
    return has_run;
  }

  /// For a batch that would need too much workspace.
  [[nodiscard]] bool offer_each_sequence(attention_arrays at) const {
    attention_sizes one = sizes_;
    one.sequences = 1;
    const auto advance = [&](void*& start, index_t rows, index_t width) {
      if (start != nullptr) start = static_cast<std::byte*>(start) + rows * width * bytes_of(q_.type);
    };
    for (index_t i = 0; i < sizes_.sequences; ++i) {
      if (!offer(one, at)) return false;
      for (void** start : {&at.q, &at.dq}) advance(*start, one.queries * one.heads, one.depth);
      for (void** start : {&at.y, &at.dy}) advance(*start, one.queries * one.heads, one.value_depth);
      advance(at.k, one.keys * one.stored_groups, one.depth);
      advance(at.v, one.keys * one.stored_groups, one.value_depth);
      advance(at.dk, one.keys * one.groups, one.depth);
      advance(at.dv, one.keys * one.groups, one.value_depth);
      at.log_totals += one.heads * one.queries;
    }
    return true;
  }

  /// A pass makes so many `products` of the scores' size.
  [[nodiscard]] bool run(const attention_arrays& arrays, int products) const {
    const bool is_divisible =
        sizes_.sequences > 1 && sizes_.heads * sizes_.queries % 4 == 0;  // to keep 16 bytes' alignment
    if (!offer(sizes_, arrays) && !(is_divisible && offer_each_sequence(arrays))) return false;
    ++space().attention->passes[arrays.dy == nullptr ? 0 : 1];
    const index_t seen = sizes_.causal ? sizes_.keys - (sizes_.queries - 1) / 2 : sizes_.keys;
    const double scores = static_cast<double>(sizes_.sequences * sizes_.heads * sizes_.queries) *
                          static_cast<double>(sizes_.window > 0 ? std::min(seen, sizes_.window) : seen);
    space().count({static_cast<double>(products * (q_.data().bytes() + used_groups(k_).bytes())),
                   products * scores * static_cast<double>(sizes_.depth + sizes_.value_depth), q_.type});
    return true;
  }

  array q_;
  array k_;
  array v_;
  index_t first_group_;  // among this rank's
  attention_sizes sizes_;
};

}  // namespace gshard::detail
