// Attention through a library's fused kernel, against the tiles in double. On a CPU the library is a naive stand-in,
// which knows only what cuDNN is told.

#include <cmath>
#include <gshard/backend/attention_library.hpp>
#include <numeric>

#include "support/gradients.hpp"

namespace test {
namespace {

class naive_library final : public gs::detail::attention_library {
 public:
  std::array<bool, 2> has_pass{true, true};  // forward and backward
  std::int64_t most_sequences = 2;

  bool run(const gs::detail::attention_sizes& s, const gs::detail::attention_arrays& at,
           gs::detail::function_ref<void*(std::size_t)> /*workspace*/) override {
    const std::size_t pass = at.dy == nullptr ? 0 : 1;
    if (!has_pass.at(pass) || s.sequences > most_sequences) return false;
    std::array<numbers, 2> key_gradients{numbers(static_cast<std::size_t>(s.sequences * s.keys * s.groups * s.depth))};
    key_gradients[1].resize(key_gradients[0].size() / static_cast<std::size_t>(s.depth) *
                            static_cast<std::size_t>(s.value_depth));
    each_position({s.sequences, s.heads, s.queries}, [&](const position& p) { attend(s, at, p, key_gradients); });
    for (std::size_t m = 0; m < 2 * pass; ++m) {
      std::ranges::transform(key_gradients.at(m), elements(m == 0 ? at.dk : at.dv),
                             gs::detail::convert<gs::bfloat16, double>);
    }
    return true;
  }

 private:
  static gs::bfloat16* elements(void* start) { return gs::detail::unmarked(static_cast<gs::bfloat16*>(start)); }

  static numbers row(void* start, std::int64_t index, std::int64_t width) {
    numbers values;
    std::transform(elements(start) + index * width, elements(start) + (index + 1) * width, std::back_inserter(values),
                   gs::detail::convert<double, gs::bfloat16>);
    return values;
  }

  static double dot(const numbers& u, const numbers& v) {
    return std::inner_product(u.begin(), u.end(), v.begin(), 0.0);
  }

  static void add(double* to, double factor, const numbers& values) {
    for (const double value : values) *to++ += factor * value;
  }

  static void attend(const gs::detail::attention_sizes& s, const gs::detail::attention_arrays& at, const position& p,
                     std::array<numbers, 2>& key_gradients) {
    const std::int64_t query = (p[0] * s.queries + p[2]) * s.heads + p[1];
    const std::int64_t group = p[1] / (s.heads / s.groups);
    const std::int64_t stop = s.causal ? p[2] + s.keys - s.queries + 1 : s.keys;
    const std::int64_t first = s.window > 0 ? std::max<std::int64_t>(stop - s.window, 0) : 0;
    const auto stored = [&](std::int64_t key) { return (p[0] * s.keys + key) * s.stored_groups + group; };
    const numbers q = row(at.q, query, s.depth);
    const auto score = [&](std::int64_t key) { return s.scale * dot(q, row(at.k, stored(key), s.depth)); };
    float& log_total = gs::detail::unmarked(at.log_totals)[(p[0] * s.heads + p[1]) * s.queries + p[2]];
    numbers result(static_cast<std::size_t>(at.dy == nullptr ? s.value_depth : s.depth));
    if (at.dy == nullptr) {
      double total = 0;
      for (std::int64_t key = first; key < stop; ++key) total += std::exp(score(key));
      log_total = static_cast<float>(std::log(total));
    }
    for (std::int64_t key = first; key < stop; ++key) {
      const double weight = std::exp(score(key) - log_total);
      const numbers v = row(at.v, stored(key), s.value_depth);
      if (at.dy == nullptr) {
        add(result.data(), weight, v);
        continue;
      }
      const numbers dy = row(at.dy, query, s.value_depth);
      const double by_product = s.scale * weight * (dot(dy, v) - dot(dy, row(at.y, query, s.value_depth)));
      const std::int64_t own = (p[0] * s.keys + key) * s.groups + group;
      add(result.data(), by_product, row(at.k, stored(key), s.depth));
      add(key_gradients[0].data() + own * s.depth, by_product, q);
      add(key_gradients[1].data() + own * s.value_depth, weight, dy);
    }
    std::ranges::transform(result, elements(at.dy == nullptr ? at.y : at.dq) + query * std::ssize(result),
                           gs::detail::convert<gs::bfloat16, double>);
  }
};

/// Null on a GPU, which keeps the library that it was built with.
std::shared_ptr<naive_library> install_library(const plane& mesh) {
  if (gs::detail::on_gpu) return nullptr;
  const auto library = std::make_shared<naive_library>();
  gs::detail::access::context_of(mesh)->space().attention = library;
  return library;
}

struct fused_case {
  std::int64_t queries, heads, groups;
  bool causal;
  std::optional<std::int64_t> window;
  std::int64_t keys = 9, depth = 16, value_depth = 8;
};

using pass_counts = std::array<std::int64_t, 2>;

/// The output and the three gradients, from inputs that bfloat16 holds exactly.
template <class T, class Keys>
numbers attended(const plane& mesh, const fused_case& c) {
  const auto input = [&]<class Spec>(Spec /*spec*/, const position& shape, unsigned seed) {
    return gs::cast<T>(tensor_of<gs::bfloat16, Spec>(mesh, smooth(shape, seed)));
  };
  const spec<a, whole, b, whole> of_queries;
  const std::tuple inputs(input(of_queries, {2, c.queries, c.heads, c.depth}, 1),
                          input(Keys{}, {2, c.keys, c.groups, c.depth}, 2),
                          input(Keys{}, {2, c.keys, c.groups, c.value_depth}, 3));
  const auto attend = [&](const auto& in) {
    return gs::nn::attention(
        std::get<0>(in), std::get<1>(in), std::get<2>(in),
        {.causal = c.causal, .scale = 3 / std::sqrt(c.depth), .key_count = c.keys, .window = c.window});
  };
  auto [y, backward] = gs::vjp(attend, inputs);
  numbers all = values_of(y);
  gs::tree_for_each(
      [&](const std::string& /*path*/, const auto& g) { std::ranges::copy(values_of(g), std::back_inserter(all)); },
      backward(input(of_queries, {2, c.queries, c.heads, c.value_depth}, 4)));
  return all;
}

template <class Keys>
void check_fused(const plane& mesh, const fused_case& c) {
  dirty_pool(mesh);
  CHECK(distance(attended<gs::bfloat16, Keys>(mesh, c), attended<double, Keys>(mesh, c)) < 0.04);
}

TEST_CASE("a fused kernel is given a rank's own heads, however they share keys") {
  on_planes([](const plane& mesh) {
    const auto library = install_library(mesh);
    for (const fused_case& c :
         {fused_case{9, 4, 4, false, {}}, {9, 8, 4, true, {}}, {4, 4, 1, true, 3}, {9, 9, 3, true, 9}}) {
      check_fused<spec<a, whole, b, whole>>(mesh, c);
      check_fused<spec<a, whole, whole, whole>>(mesh, c);
    }
    if (library && mesh.size() == 1) CHECK(library->passes == pass_counts{8, 8});
    if (library && mesh.rank() == 0) CHECK(library->passes[1] >= 6);
  });
}

TEST_CASE("cuDNN runs both passes, over several of its tiles") {
#ifdef GSHARD_HAS_CUDNN
  if (!gs::detail::switch_setting("GSHARD_CUDNN").value_or(true)) return skip("cuDNN is turned off");
  on_plane(1, 1, [](const plane& mesh) {
    for (const fused_case& c : {fused_case{300, 4, 4, false, {}, 300, 64, 64}, {300, 8, 2, true, 100, 300, 128, 128}})
      check_fused<spec<a, whole, b, whole>>(mesh, c);
    const auto& library = *gs::detail::access::context_of(mesh)->space().attention;
    CHECK_MESSAGE((library.passes == pass_counts{2, 2}), library.last_refusal);
  });
#else
  skip("it needs cuDNN");
#endif
}

TEST_CASE("a batch that the library refuses is offered a sequence at a time") {
  if (gs::detail::on_gpu) return skip("it needs the stand-in for cuDNN");
  on_planes([](const plane& mesh) {
    const auto library = install_library(mesh);
    library->most_sequences = 1;
    check_fused<spec<a, whole, whole, whole>>(mesh, {4, 4, 2, true, {}});
    if (mesh.rank() == 0) CHECK(library->passes == pass_counts{1, 1});
  });
}

TEST_CASE("either pass falls to the tiles if the library has no kernel for it, and so does a call that is not plain") {
  if (gs::detail::on_gpu) return skip("it needs the stand-in for cuDNN");
  on_plane(1, 1, [](const plane& mesh) {
    using keys = spec<a, whole, b, whole>;
    const auto library = install_library(mesh);
    for (const bool has_forward : {false, true}) {
      library->has_pass = {has_forward, !has_forward};
      check_fused<keys>(mesh, {7, 4, 2, true, 5});
    }
    check_fused<keys>(mesh, {7, 4, 2, false, 5});
    const auto q = gs::zeros<gs::bfloat16, keys>(mesh, {1, 4, 2, 8});
    static_cast<void>(gs::nn::attention(q, q, q, {.padding = gs::zeros<bool, spec<a, whole>>(mesh, {1, 4})}));
    static_cast<void>(gs::nn::attention(q, q, q, {.key_counts = {3}}));
    CHECK(library->passes == pass_counts{1, 1});
  });
}

}  // namespace
}  // namespace test
