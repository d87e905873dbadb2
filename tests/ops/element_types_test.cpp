// float16 and the integers of 8 bits, in operations, collectives and files.

#include "support/folders.hpp"
#include "support/reference.hpp"

namespace test {
namespace {

using gs::float16;
using std::int8_t;
using std::uint8_t;

TEST_CASE("integers of 8 bits wrap, compare by their sign, and saturate from floats") {
  on_lines([](const line& mesh) {
    const auto bytes = gs::from_global<spec<x>, line, uint8_t>(mesh, {4}, {0, 100, 200, 255});
    const auto small = gs::cast<int8_t>(bytes);
    CHECK(values_of(small) == numbers{0, 100, -56, -1});
    CHECK(values_of(bytes + 100) == numbers{100, 200, 44, 99});
    CHECK(values_of(small * 2 / 3) == numbers{0, -18, -37, 0});
    CHECK(values_of(bytes > 150) == numbers{0, 0, 1, 1});
    CHECK(values_of(gs::cumsum<0>(bytes)) == numbers{0, 100, 44, 43});
    CHECK(
        (gs::item(gs::sum(bytes)) == 43 && gs::item(gs::argmax<0>(bytes)) == 3 && gs::item(gs::max<0>(small)) == 100));
    CHECK(gs::item(gs::einsum<"i,i->", spec<>>(small, small)) == static_cast<int8_t>(10000 + 3136 + 1));
    CHECK(values_of(gs::take<0>(gs::iota<float, spec<whole>>(mesh, {256}), bytes)) == values_of(bytes));
    const auto floats = gs::from_global<spec<x>>(mesh, {4}, {-300.0, -1.5, 130.9, nan});
    CHECK(values_of(gs::cast<int8_t>(floats)) == numbers{-128, -1, 127, 0});
    CHECK(values_of(gs::cast<uint8_t>(floats)) == numbers{0, 0, 130, 0});
    CHECK_ERROR(bytes + 256, invalid_argument, "256 is not a value of uint8");
    CHECK(text(gs::replicate(small)).ends_with("{0, 100, -56, -1}"));
  });
}

TEST_CASE("the narrow types go from every layout to every other") {
  on_plane(2, 2, [](const plane& mesh) {
    using gs::detail::dtype;
    for (const dtype type : {dtype::f16, dtype::i8})
      check_every_pair(gs::detail::access::context_of(mesh), {3, 2}, type);
  });
}

TEST_CASE("float16 sums in float, and a scalar in arithmetic keeps float's range") {
  on_lines([](const line& mesh) {
    const auto large = gs::full<float16, spec<x>>(mesh, {5000}, 60000);
    CHECK(gs::item(gs::mean(large)) == 60000);
    CHECK(gs::item(gs::sum(large / 120000)) == 2500);
    CHECK(gs::item(gs::max<0>(large * 1e-8)) == float16(6e-4));
    CHECK(gs::item(gs::max<0>(large * 2)) == inf);
    CHECK(gs::item(gs::sum(gs::cast<int>(gs::full<float16, spec<x>>(mesh, {3}, 0.1) == 0.1))) == 3);
  });
}

/// The loss of a block with attention and experts, and then its gradients.
template <class T, class Weight>
numbers block_gradients(const line& mesh) {
  using experts = gs::moe::swiglu_experts<Weight, line, x>;
  const auto draw = [&]<class U, class Spec>(gs::sharded_tensor<U, line, Spec>& w, const auto& shape, unsigned seed) {
    w = gs::cast<U>(gs::random::normal<float16, Spec>(mesh, shape, gs::random::key(seed)) / 4);
  };
  gs::sharded_tensor<T, line, spec<x, whole, whole>> tokens;
  std::tuple<gs::sharded_tensor<Weight, line, spec<whole, whole>>, experts> weights;
  draw(tokens, gs::shape<3>{4, 6, 16}, 1);
  draw(std::get<0>(weights), gs::shape<2>{16, 16}, 2);
  gs::tree_for_each(
      [&, seed = 3U](const std::string& /*path*/, auto& w) mutable { draw(w, gs::shape<3>{4, 16, 16}, seed++); },
      std::get<1>(weights));
  const auto route =
      gs::moe::top_k{}(gs::random::normal<float, spec<x, whole, whole>>(mesh, {4, 6, 4}, gs::random::key(9)));
  const auto loss = [&](const auto& w) {
    const auto normal =
        gs::nn::rms_norm(gs::nn::linear(tokens, std::get<0>(w)), gs::full<float, spec<whole>>(mesh, {16}, 1));
    const auto heads = gs::reshape<spec<x, whole, whole, whole>>(normal, {4, 6, 2, 8});
    const auto mixed =
        gs::reshape<spec<x, whole, whole>>(gs::nn::attention(heads, heads, heads, {.causal = true}), {4, 6, 16});
    const auto logits = gs::moe::combine(std::get<1>(w)(gs::moe::dispatch<x>(mixed, route)), route);
    return gs::nn::cross_entropy(logits, gs::iota<uint8_t, spec<x, whole>, 1>(mesh, {4, 6}));
  };
  const auto [value, gradients] = gs::value_and_grad(loss, weights);
  numbers all = values_of(value);
  gs::tree_for_each(
      [&](const std::string& /*path*/, const auto& g) { std::ranges::copy(values_of(g), std::back_inserter(all)); },
      gradients);
  return all;
}

TEST_CASE("a model in float16, or with only its weights so, has the gradients of one in float") {
  on_lines([](const line& mesh) {
    const numbers expected = block_gradients<float, float>(mesh);
    CHECK(distance(expected, numbers(expected.size())) > 0.1);
    CHECK(distance(block_gradients<float16, float16>(mesh), expected) < 2e-3);
    CHECK(distance(block_gradients<float, float16>(mesh), expected) < 3e-4);
  });
}

TEST_CASE("a float16 weight keeps updates that are too small for it") {
  on_lines([](const line& mesh) {
    const auto one = gs::full<float16, spec<x>>(mesh, {1}, 1);
    auto w = one;
    gs::optimizer optimizer(gs::sgd{1e-4}, w);
    for (int step = 0; step < 100; ++step) optimizer.step(w, one);
    CHECK(gs::item(w) == float16(0.99));
  });
}

template <class Half, class Signed, class Unsigned>
auto narrow_tree(const line& mesh) {
  return std::tuple{gs::zeros<Half, spec<x>>(mesh, {2}), gs::zeros<Signed, spec<x>>(mesh, {2}),
                    gs::zeros<Unsigned, spec<x>>(mesh, {2})};
}

TEST_CASE("the narrow types are read from safetensors, saved as they came, and loaded into any type that holds them") {
  const scratch_folder folder;
  on_lines([&](const line& mesh) {
    const std::string header =
        R"({"0":{"dtype":"F16","shape":[2],"data_offsets":[0,4]},"2":{"dtype":"U8","shape":[2],"data_offsets":[4,6]},)"
        R"("1":{"dtype":"I8","shape":[2],"data_offsets":[6,8]}})";
    const std::string data = "\x01\x3C\xFF\xFB\x80\xFF\x80\x7F";
    on_first_rank(mesh, [&] {
      write_file(folder / "given.safetensors", static_cast<char>(header.size()) + std::string(7, '\0') + header + data);
    });
    const auto loaded_as = [&](auto tree, const char* name) {
      gs::load(folder / name, tree);
      CHECK(values_of(std::get<0>(tree)) == numbers{1 + 1.0 / 1024, -65504});
      CHECK(values_of(std::get<1>(tree)) == numbers{-128, 127});
      CHECK(values_of(std::get<2>(tree)) == numbers{128, 255});
      return tree;
    };
    const auto tree = loaded_as(narrow_tree<float16, int8_t, uint8_t>(mesh), "given.safetensors");
    gs::save(folder / "checkpoint", tree);
    gs::save(folder / "again.safetensors", tree);
    CHECK(contents_of(folder / "again.safetensors").ends_with(data));
    loaded_as(narrow_tree<float16, int8_t, uint8_t>(mesh), "checkpoint");
    loaded_as(narrow_tree<double, std::int64_t, std::int32_t>(mesh), "checkpoint");
    CHECK_ERROR(loaded_as(narrow_tree<float16, int8_t, int8_t>(mesh), "checkpoint"), file,
                "it has U8[2], but the tree has I8[2]");
  });
}

}  // namespace
}  // namespace test
