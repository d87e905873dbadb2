// Packed weights in the operations that take them, and in checkpoints.

#include "support/folders.hpp"
#include "support/gradients.hpp"
#include "support/sweeps.hpp"

namespace test {
namespace {

namespace moe = gs::moe;
namespace nn = gs::nn;
using gs::packing;

constexpr std::array every_packing{packing::exact, packing::int8, packing::int4};
constexpr std::int64_t whole_blocks = std::int64_t{64} * 24;  // on every plane

template <class Spec, class T = float>
auto drawn(const plane& mesh, const gs::detail::shape_for<Spec>& shape, std::uint64_t seed = 0) {
  return gs::random::normal<T, Spec>(mesh, shape, gs::random::key(seed));
}

/// The size of the difference, beside the size of what was expected.
template <class X, class Y>
double relative_error(const X& got, const Y& expected) {
  const numbers found = values_of(got);
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; const double value : values_of(expected)) {
    error += (found.at(i) - value) * (found.at(i) - value);
    size += value * value;
    ++i;
  }
  return std::sqrt(error / size);
}

/// What rounding activations to 8 bits may cost, or else float's own rounding.
double allowance(packing format) { return format == packing::exact ? 1e-5 : 0.02; }

TEST_CASE("a packed weight gives the product and the input's gradient of its values, however it is split") {
  on_planes([](const plane& mesh) {
    const auto in = drawn<spec<a, whole>>(mesh, {5, whole_blocks}, 1);
    const auto results = [&](const auto& input, const auto& w) {
      const auto loss = [&](const auto& own) {
        const auto y = nn::linear<spec<a, whole>>(own, w);
        return std::pair(gs::sum(y * drawn<spec<a, whole>>(mesh, {5, 37}, 2)), y);
      };
      return gs::value_and_grad(loss, input);
    };
    const auto w = drawn<spec<whole, whole>>(mesh, {whole_blocks, 37});
    for (const packing format : every_packing) {
      const auto unsplit = gs::packed(w, {format});
      const auto expected = results(in, gs::unpacked(unsplit));
      const auto on_one_rank = results(in, unsplit).extra;
      CHECK(relative_error(on_one_rank, expected.extra) < allowance(format));
      const auto check = [&](const auto& input, const auto& split) {
        dirty_pool(mesh);
        const auto weight = gs::packed(split, {format});
        CHECK(values_of(gs::unpacked(weight)) == values_of(gs::unpacked(unsplit)));
        const auto got = results(input, weight);
        CHECK(relative_error(got.extra, on_one_rank) < 1e-5);
        CHECK(relative_error(got.gradients, expected.gradients) < 1e-5);
      };
      check(in, gs::shard<spec<b, whole>>(w));
      check(in, gs::shard<spec<a, b>>(w));
      check(gs::shard<spec<a, b>>(in), w);
    }
  });
}

TEST_CASE("exact packing keeps 16-bit values, and serves activations of any type") {
  on_plane(1, 2, [](const plane& mesh) {
    const auto check = [&]<class W, class X>(W /*weights*/, X /*activations*/) {
      const dense in = dense::random({7, 9}, 1);
      const dense w = dense::random({9, 35}, 2);
      const auto weight = gs::packed(tensor_of<W, spec<whole, b>>(mesh, w));
      CHECK(values_of(gs::unpacked(weight)) == w.values);
      const auto expected = tensor_of<X, spec<whole, b>>(mesh, naive_einsum({"mk", "kn"}, "mn", {in, w}));
      CHECK(values_of(nn::linear(tensor_of<X, spec<a, whole>>(mesh, in), weight)) == values_of(expected));
    };
    check(gs::bfloat16{}, gs::bfloat16{});
    check(gs::bfloat16{}, double{});
    check(gs::float16{}, float{});
    check(float{}, gs::bfloat16{});
  });
}

TEST_CASE("a transposed table is both the embeddings and the output's weight") {
  on_planes([](const plane& mesh) {
    const auto ids = tensor_of<std::int32_t, spec<a>>(mesh, {{5}, {0, 40, -1, 17, 40}});
    for (const packing format : every_packing) {
      const auto table = gs::packed(drawn<spec<b, whole>>(mesh, {41, 70}), {format, true});
      const auto rows = nn::embed(table, ids);
      CHECK(values_of(rows) == values_of(nn::embed(gs::unpacked(table), ids)));
      const auto expected = gs::einsum<"TM,VM->TV">(rows, gs::unpacked(table));
      CHECK(relative_error(gs::einsum<"TM,VM->TV">(rows, table), expected) < allowance(format));
      CHECK(relative_error(gs::transpose<1, 0>(gs::einsum<"VM,TM->VT">(table, rows)), expected) < allowance(format));
    }
  });
}

template <class Tree, class Change>
Tree with_each(Tree tree, const Change& change) {
  gs::tree_for_each([&](const std::string& /*path*/, auto& w) { w = change(w); }, tree);
  return tree;
}

TEST_CASE("an MoE layer takes packed experts, and passes gradients to its input and its router") {
  on_planes([](const plane& mesh) {
    using swiglu = moe::swiglu_experts<float, plane, a, b>;
    using layer = moe::layer<float, plane, a, moe::top_k, swiglu>;
    const auto in = drawn<spec<a, whole, whole>>(mesh, {3, 4, 20});
    const auto results = [&](swiglu own) {
      gs::freeze(own);
      const auto loss = [](const auto& p) {
        const auto y = p.first(p.second).y;
        return std::pair(gs::sum(gs::square(y)), y);
      };
      return gs::value_and_grad(loss, std::pair(layer({.k = 2}, drawn<spec<whole, whole>>(mesh, {20, 3}, 1), own), in));
    };
    const swiglu given = swiglu::random(mesh, {3, 20, whole_blocks}, gs::random::key(2));
    for (const packing format : every_packing) {
      const swiglu frozen = with_each(given, [&](const auto& w) { return gs::packed(w, {format}); });
      const swiglu values = with_each(frozen, [](const auto& w) { return gs::unpacked(w); });
      const auto got = results(frozen);
      const auto expected = results(values);
      CHECK(relative_error(got.extra, expected.extra) < allowance(format));
      CHECK(relative_error(got.gradients.second, expected.gradients.second) < 2 * allowance(format));
      CHECK(relative_error(got.gradients.first.gate, expected.gradients.first.gate) < 2 * allowance(format));
      const auto route = moe::top_k{.k = 2}(drawn<spec<a, whole, whole>>(mesh, {3, 4, 3}, 3));
      const auto by_products = [&](const swiglu& w) {
        const auto hidden = moe::grouped_matmul(moe::dispatch<a>(in, route), w.wi);
        return gs::all_reduce<b>(moe::combine(moe::grouped_matmul(hidden, w.wo), route));
      };
      CHECK(relative_error(by_products(frozen), by_products(values)) < allowance(format));
    }
  });
}

TEST_CASE("LoRA trains over a quantised weight, and merges into its values") {
  on_plane(1, 2, [](const plane& mesh) {
    const auto in = drawn<spec<a, whole>>(mesh, {16, 64}, 1);
    nn::adaptable w{gs::packed(drawn<spec<whole, b>>(mesh, {64, 6}), {packing::int4})};
    w.adapt({.rank = 6}, gs::random::key(2));
    gs::optimizer adam(gs::adamw{.learning_rate = 0.05}, w);
    const auto loss = [&](const auto& own) { return gs::mean(gs::square(nn::linear(in, own))); };
    const float before = gs::item(loss(w));
    for (int step = 0; step < 60; ++step) adam.step(w, gs::value_and_grad(loss, w).gradients);
    CHECK(gs::item(loss(w)) < before / 20);
    CHECK(gs::packing_of(w.weight) == packing::int4);
    w.merge();
    CHECK((!gs::packing_of(w.weight) && gs::item(loss(w)) < before / 20));
  });
}

TEST_CASE("packing replaces the plain copy, and loading into a declared tensor never holds two") {
  const scratch_folder folder;
  on_plane(1, 1, [&](const plane& mesh) {
    auto w = drawn<spec<whole, b>, gs::bfloat16>(mesh, {256, 512});
    gs::save(folder / "plain", std::array{w, w, w, w, w, w, w, w});
    const std::int64_t others = mesh.memory().bytes_in_use - w.size() * 2;
    w = gs::packed(w, {packing::int4});
    CHECK(mesh.memory().bytes_in_use - others == w.size() * 35 / 64);
    CHECK(gs::is_frozen(w));
    std::array<decltype(w), 8> loaded;
    loaded.fill(gs::packed(gs::declare<gs::bfloat16, spec<whole, b>>(mesh, w.shape()), {packing::int4}));
    gs::load(folder / "plain", loaded);
    CHECK(mesh.memory().peak_bytes - others <= w.size() * (9 * 35 + 2 * 128) / 64);
    CHECK(values_of(gs::unpacked(loaded[7])) == values_of(gs::unpacked(w)));
  });
}

TEST_CASE("a checkpoint holds packed weights unchanged, for any mesh") {
  const scratch_folder folder;
  on_planes([&](const plane& mesh) {
    for (const packing format : every_packing) {
      const auto w = gs::packed(drawn<spec<a, b, whole>>(mesh, {3, whole_blocks, 5}), {format});
      const auto table = gs::packed(drawn<spec<a, whole>>(mesh, {7, 70}), {format, true});
      for (const char* name : {"folder", "file.safetensors"}) {
        gs::save(folder / name, std::pair(w, table));
        std::pair back(gs::packed(gs::declare<float, spec<whole, a, b>>(mesh, w.shape()), {format}),
                       gs::packed(gs::zeros<float, spec<b, whole>>(mesh, table.shape()), {format, true}));
        gs::load(folder / name, back);
        CHECK(values_of(gs::unpacked(back.first)) == values_of(gs::unpacked(w)));
        CHECK(values_of(gs::unpacked(back.second)) == values_of(gs::unpacked(table)));
      }
    }
  });
}

TEST_CASE("a quantised weight does not load into a tensor of another shape with as many blocks") {
  const scratch_folder folder;
  on_plane(1, 1, [&](const plane& mesh) {
    gs::save(folder / "saved", gs::packed(drawn<spec<whole, whole>>(mesh, {70, 3}), {packing::int4}));
    for (const std::int64_t depth : {65, 128}) {
      auto w = gs::packed(gs::declare<float, spec<whole, whole>>(mesh, {depth, 3}), {packing::int4});
      CHECK_ERROR(gs::load(folder / "saved", w), file, "is [70, 3], but the tree has");
    }
  });
}

struct stored_weight {
  struct beside {
    std::string shape;
    GSHARD_FIELDS(shape)
  };
  gs::sharded_tensor<std::uint8_t, plane, spec<whole, whole, whole>> blocks;
  beside tensor;
  GSHARD_FIELDS(blocks, tensor)
};

TEST_CASE("stored blocks mean what the manual says") {
  const scratch_folder folder;
  on_plane(1, 1, [&](const plane& mesh) {
    // The codes count up from 0. The scale is 2, which is 0x4000, and the zero point 24 sixteenths.
    const auto blocks = [&](std::int64_t bytes) {
      return tensor_of<std::uint8_t, spec<whole, whole, whole>>(
          mesh, tabulated({1, 1, bytes}, [](const position& at) {
            return at[2] < 32 ? static_cast<double>(at[2]) : numbers{0, 0x40, 24}[static_cast<std::size_t>(at[2] - 32)];
          }));
    };
    const auto loaded = [&](std::int64_t depth, packing format) {
      auto w = gs::packed(gs::declare<float, spec<whole, whole>>(mesh, {depth, 1}), {format});
      gs::load(folder / "blocks.safetensors", w);
      return values_of(gs::unpacked(w));
    };
    gs::save(folder / "blocks.safetensors", stored_weight{blocks(34), {"[32, 1]"}},
             {{"blocks", gs::stored("tensor", {1, 1, 34})}});
    CHECK(loaded(32, packing::int8) == tabulated({32}, [](const position& k) { return 2 * (k[0] - 128); }).values);
    gs::save(folder / "blocks.safetensors", stored_weight{blocks(35), {"[64, 1]"}},
             {{"blocks", gs::stored("tensor", {1, 1, 35})}});
    const auto value = [](const position& k) {
      const std::int64_t byte = k[0] / 8 * 4 + k[0] % 4;
      return 2 * (k[0] % 8 < 4 ? byte % 16 : byte / 16) - 3;
    };
    CHECK(loaded(64, packing::int4) == tabulated({64}, value).values);
    CHECK_ERROR(loaded(64, packing::int8), file, "U8[1, 1, 35]", "pack the tree's tensor");
    CHECK_ERROR(loaded(64, packing::exact), file, "pack the tree's tensor");
  });
}

TEST_CASE("what a packed tensor cannot do is refused by name") {
  on_plane(1, 2, [](const plane& mesh) {
    const auto values = drawn<spec<whole, whole>>(mesh, {64, 64});
    const auto w = gs::packed(values, {packing::int4});
    CHECK_ERROR(w + 1, invalid_argument, "is packed", "unpacked()");
    CHECK_ERROR(gs::to_vector(w), invalid_argument, "is packed");
    CHECK_ERROR(nn::embed(w, gs::zeros<std::int32_t, spec<whole>>(mesh, {1})), invalid_argument, "transposed table");
    CHECK_ERROR(gs::einsum<"ab,ab->ab">(values, w), invalid_argument, "operand 1 is packed");
    CHECK_ERROR(gs::einsum<"ab,bc->ac">(w, w), invalid_argument, "operand 0 is packed");
    CHECK_ERROR((gs::shard<spec<b, whole>>(w)), shape, "blocks of 64", "64 inputs over 2 ranks");
    CHECK_ERROR(gs::packed(gs::shard<spec<b, whole>>(values), {packing::int4}), shape, "blocks of 64");
    const auto through_packing = [&](const auto& own) { return gs::sum(nn::linear(values, gs::packed(own))); };
    CHECK_ERROR(gs::value_and_grad(through_packing, values), invalid_argument, "being differentiated");
  });
}

}  // namespace
}  // namespace test
