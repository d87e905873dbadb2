// Declared tensors, and files that have a tree's tensors in other forms.

#include <map>

#include "support/folders.hpp"
#include "support/gradients.hpp"

namespace test {
namespace {

using replicated_matrix = on_ab<whole, whole>;

/// As another program would have it: [outputs, inputs], with fused and separate parts.
std::map<std::string, replicated_matrix> foreign_file(const plane& mesh) {
  std::map<std::string, replicated_matrix> file;
  for (double first = 0; const auto& [name, rows] : {std::pair{"e0", 3}, {"e1", 3}, {"k", 2}, {"q", 6}, {"qkv", 12}})
    file[name] = gs::iota<double, spec<whole, whole>>(mesh, {rows, 5}) + (first += 100);
  return file;
}

struct rearranged {
  on_ab<a, whole, b> experts;
  on_ab<a, b> fused;
  on_ab<whole, a, whole, b> first_part;
  on_ab<b, whole, a, whole> other_parts;

  GSHARD_FIELDS(experts, fused, first_part, other_parts)

  static rearranged declared(const plane& mesh) {
    return {gs::declare<double, spec<a, whole, b>>(mesh, {2, 5, 3}), gs::declare<double, spec<a, b>>(mesh, {5, 8}),
            gs::declare<double, spec<whole, a, whole, b>>(mesh, {5, 2, 1, 2}),
            gs::declare<double, spec<b, whole, a, whole>>(mesh, {2, 2, 2, 5})};
  }

  static gs::stored_tensors sources() {
    const gs::stored interleaved = gs::stored("qkv", {12, 5}).unflatten(0, 2).unflatten(1, 3);  // [2, 3, 2, 5]
    return {{"experts", gs::stored::stack({{"e0", {3, 5}}, {"e1", {3, 5}}}).transposed()},
            {"fused", gs::stored::concat(0, {{"q", {6, 5}}, {"k", {2, 5}}}).transposed()},
            {"first_part", interleaved.slice(1, 0, 1).transposed(2, 3).transposed(1, 2).transposed(0, 1)},
            {"other_parts", interleaved.slice(1, 1, 3)}};
  }
};

numbers table_of(const position& shape, const std::function<std::int64_t(const position&)>& value) {
  numbers all;
  each_position(shape, [&](const position& at) { all.push_back(static_cast<double>(value(at))); });
  return all;
}

TEST_CASE("tensors load transposed, sliced, fused and stacked, and save as they were") {
  const scratch_folder folder;
  on_planes([&](const plane& mesh) {
    for (const char* name : {"sharded", "whole.safetensors"}) {
      gs::save(folder / name, foreign_file(mesh));
      rearranged w = rearranged::declared(mesh);
      gs::load(folder / name, w, {.sources = rearranged::sources()});
      CHECK(values_of(w.experts) ==
            table_of({2, 5, 3}, [](const position& i) { return 100 * (i[0] + 1) + 5 * i[2] + i[1]; }));
      CHECK(values_of(w.fused) ==
            table_of({5, 8}, [](const position& i) { return (i[1] < 6 ? 400 : 270) + 5 * i[1] + i[0]; }));
      CHECK(values_of(w.first_part) ==
            table_of({5, 2, 1, 2}, [](const position& i) { return 500 + 30 * i[1] + 5 * i[3] + i[0]; }));
      CHECK(values_of(w.other_parts) == table_of({2, 20}, [](const position& i) { return 510 + 30 * i[0] + i[1]; }));
      gs::save(folder / "back.safetensors", w, rearranged::sources());
      auto back = gs::tree_map([](const auto& t) { return t * 0; }, foreign_file(mesh));
      gs::load(folder / "back.safetensors", back);
      for (const auto& entry : foreign_file(mesh)) CHECK(values_of(back.at(entry.first)) == values_of(entry.second));
    }
  });
}

TEST_CASE("a declared tensor takes no memory until it is loaded, and then little more than its shard") {
  const scratch_folder folder;
  const auto file = folder / "large.safetensors";
  const auto whole_of = [](const line& mesh) { return gs::iota<float, spec<x, whole>>(mesh, {1280, 1024}); };
  on_line(2, [&](const line& mesh) { gs::save(file, whole_of(mesh)); });
  on_line(2, [&](const line& mesh) {
    auto t = gs::declare<float, spec<whole, x>>(mesh, {1024, 1280});
    CHECK(mesh.memory().peak_bytes == 0);
    CHECK_ERROR(t + 1, invalid_argument, "load it first");
    CHECK_ERROR(gs::save(folder / "no", t), invalid_argument, "load it first");
    gs::load(file, t, {.sources = {{"tensor", gs::stored("tensor", {1280, 1024}).transposed()}}});
    CHECK(mesh.memory().peak_bytes <= t.size() * 4 / 2 + (1 << 20));
    CHECK(gs::item(gs::sum(gs::abs(t - gs::transpose<1, 0>(whole_of(mesh))))) == 0);
  });
}

TEST_CASE("sources that do not fit the tree or the file are refused, and change nothing") {
  const scratch_folder folder;
  const gs::stored q("q", {6, 5});
  CHECK_ERROR(q.slice(1, 2, 6), shape, "2 to 6");
  CHECK_ERROR(q.unflatten(0, 4), shape, "4 equal parts");
  CHECK_ERROR(q.transposed(0, 2), shape, "no dimension 2");
  CHECK_ERROR(gs::stored::stack({q, q.transposed()}), shape, "does not fit");
  CHECK_ERROR(gs::stored::concat(1, {q, q, q}).unflatten(1, 5), shape, "inside a part");
  on_line(2, [&](const line& mesh) {
    const auto file = folder / "q.safetensors";
    const auto halves = gs::zeros<float, spec<x, whole>>(mesh, {3, 5});
    std::pair w{halves + 1, halves + 2};
    const gs::stored top = q.slice(0, 0, 3);
    gs::save(file, w, {{"0", top}, {"1", q.slice(0, 3, 6)}});
    CHECK(gs::stored_types(file) == std::map<std::string, std::string>{{"q", "F32"}});
    const std::string saved = contents_of(file);
    CHECK_ERROR(gs::save(file, w, {{"0", top}, {"1", q.slice(0, 2, 5)}}), file, "'q' exactly once");
    CHECK_ERROR(gs::save(file, w, {{"0", top}}), file, "'q' exactly once");
    CHECK_ERROR(gs::save(folder / "q", w, {{"0", top}}), invalid_argument, ".safetensors");
    CHECK(contents_of(file) == saved);
    CHECK_ERROR(gs::load(file, w, {.sources = {{"0", top}, {"1", q}}}), file,
                "'1' is [3, 5], but its source is [6, 5]");
    CHECK_ERROR(gs::load(file, w, {.sources = {{"0", top}, {"l", top}}}), file, "a source for 'l'");
    CHECK_ERROR(gs::load(file, w, {.sources = {{"1", top}, {"0", {"q", {3, 5}}}}}), file, "'q'", "F32[6, 5]");
    CHECK(gs::item(gs::mean(w.second)) == 2);
  });
}

}  // namespace
}  // namespace test
