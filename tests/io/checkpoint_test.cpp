#include <set>

#include "support/folders.hpp"
#include "support/reference.hpp"

namespace test {
namespace {

namespace fs = std::filesystem;
using vector = gs::sharded_tensor<float, line, spec<x>>;

vector filled(const line& mesh, double value, std::int64_t size = 4) {
  return gs::full<float, spec<x>>(mesh, {size}, value);
}

numbers loaded(const line& mesh, const fs::path& folder) {
  vector w = filled(mesh, 0);
  gs::load(folder, w);
  return values_of(w);
}

std::set<std::string> names_in(const fs::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) names.insert(entry.path().filename().string());
  return names;
}

fs::path part_of(const fs::path& folder, int rank) {
  for (const std::string& name : names_in(folder)) {
    if (name.ends_with(text('-', rank, ".safetensors"))) return folder / name;
  }
  return {};
}

template <class Mesh, class Rows, class Columns>
struct everything {
  template <class T, class... Splits>
  using tensor = gs::sharded_tensor<T, Mesh, spec<Splits...>>;

  tensor<float, Rows, Columns> experts;
  tensor<double, Columns, whole, Rows> uneven;
  tensor<gs::bfloat16, Rows> narrow;
  gs::buffer<tensor<std::int64_t, Columns>> counts;
  tensor<bool, Rows> flags;
  tensor<std::int32_t, Rows, whole> empty;
  std::int64_t step;
  double rate;
  gs::random::key key;
  std::string note;

  GSHARD_FIELDS(experts, uneven, narrow, counts, flags, empty, step, rate, key, note)

  static everything times(const Mesh& mesh, int k) {
    return {gs::iota<float, spec<Rows, Columns>>(mesh, {4, 2}) * k,
            gs::iota<double, spec<Columns, whole, Rows>>(mesh, {3, 2000, 5}) * k,
            gs::iota<gs::bfloat16, spec<Rows>>(mesh, {1}) + k,
            {gs::iota<std::int64_t, spec<Columns>>(mesh, {7}) * k},
            gs::iota<std::int32_t, spec<Rows>>(mesh, {3}) == k,
            gs::zeros<std::int32_t, spec<Rows, whole>>(mesh, {0, 2}),
            -k,
            0.1 * k,
            gs::random::fold_in(gs::random::key(0), static_cast<std::uint64_t>(k)),
            k == 0 ? "" : std::string("\"é\0\xff", 5)};
  }

  [[nodiscard]] auto values() const {
    return std::tuple(values_of(experts), values_of(uneven), values_of(narrow), values_of(counts.value),
                      values_of(flags), step, rate, key.bits(), note);
  }
};

template <class Tree, class Mesh>
void check_loads(const Mesh& mesh, const fs::path& folder) {
  dirty_pool(mesh);
  Tree tree = Tree::times(mesh, 0);
  gs::load(folder, tree);
  CHECK((tree.values() == Tree::times(mesh, 1).values()));
}

TEST_CASE("pitfall: what one mesh saved loads on any other, with any spec") {
  const scratch_folder scratch;
  const int ranks = processes().value_or(4);
  const int columns = ranks % 2 == 0 ? 2 : 1;
  on_plane(ranks / columns, columns, [&](const plane& mesh) {
    gs::save(scratch / "grid", everything<plane, a, b>::times(mesh, 1));
    gs::save(scratch / "nested", everything<plane, axes<b, a>, whole>::times(mesh, 1));
  });
  for (const char* name : {"grid", "nested"}) {
    on_lines([&](const line& mesh) { check_loads<everything<line, x, whole>>(mesh, scratch / name); });
    on_planes([&](const plane& mesh) { check_loads<everything<plane, a, b>>(mesh, scratch / name); });
  }
}

TEST_CASE("each rank writes its own shards with no data sent, replicas once, and partials as their sum") {
  const scratch_folder scratch;
  on_plane(2, 2, [&](const plane& mesh) {
    gs::save(scratch / "c", gs::zeros<float, spec<b>>(mesh, {20000}));
    CHECK(mesh.traffic().total().bytes < 1000);
    CHECK(fs::file_size(part_of(scratch / "c", mesh.rank())) / 1000 == (mesh.rank() < 2 ? 40 : 0));

    auto addends = gs::sum<0>(gs::full<float, spec<a, b>>(mesh, {5, 2}, 1));
    gs::save(scratch / "c", addends);
    addends *= 3;
    gs::load(scratch / "c", addends);
    CHECK(values_of(addends) == numbers{5, 5});
    CHECK(names_in(scratch / "c").size() == 5);
  });
}

TEST_CASE("a rank reads and holds only what it needs") {
  const scratch_folder scratch;
  on_line(4, [&](const line& mesh) {
    const auto bytes_read = [] {
      const std::string counts = contents_of("/proc/thread-self/io");
      return std::stoll(counts.substr(counts.find(' ')));
    };
    vector w = filled(mesh, 1, 1 << 18);
    gs::save(scratch / "split", w);
    const std::int64_t shard = mesh.memory().bytes_in_use;
    gs::load(scratch / "split", w);
    CHECK(mesh.memory().peak_bytes < 2.1 * static_cast<double>(shard));

    gs::save(scratch / "whole", gs::replicate(w));
    if (!fs::exists("/proc/thread-self/io")) return skip("it needs /proc/thread-self/io to count the bytes read");
    const std::int64_t before = bytes_read();
    gs::load(scratch / "whole", w);
    CHECK(bytes_read() - before < 1.1 * static_cast<double>(shard));
  });
}

TEST_CASE("an optimizer and a stream resume bit for bit, in the middle of accumulating") {
  const scratch_folder scratch;
  on_lines([&](const line& mesh) {
    const auto fresh = [&](std::uint64_t seed) {
      const auto read = [](std::int64_t example, std::span<float> value) { value[0] = static_cast<float>(example); };
      const vector w = filled(mesh, 1);
      return std::tuple(w, gs::optimizer(gs::adamw{.learning_rate = gs::linear_decay{1, 0, 9}}, w, {.accumulate = 2}),
                        gs::batch_stream<float, line, spec<x>>(mesh, {4}, 11, read, {.key = gs::random::key(seed)}));
    };
    const auto train = [](auto& run) {
      auto& [w, optimizer, data] = run;
      for (int i = 0; i < 5; ++i) optimizer.step(w, data.next() - w);
      return values_of(w);
    };
    auto first = fresh(1);
    train(first);
    gs::save(scratch / "run", first);
    auto second = fresh(2);
    gs::load(scratch / "run", std::tie(std::get<0>(second), std::get<1>(second), std::get<2>(second)));
    CHECK(contents_of(scratch / "run" / "gshard.index.json").find("1.state.tensor.mean") != std::string::npos);
    CHECK(train(second) == train(first));
  });
}

TEST_CASE("pitfall: a background save does not see later changes") {
  const scratch_folder scratch;
  on_lines([&](const line& mesh) {
    vector w = filled(mesh, 1);
    gs::optimizer descent(gs::sgd{.learning_rate = 1}, w);
    gs::pending_save saving = gs::save_in_background(scratch / "c", w);
    descent.step(w, filled(mesh, -1));
    saving.wait();
    CHECK((loaded(mesh, scratch / "c") == numbers(4, 1) && values_of(w) == numbers(4, 2)));
  });
}

TEST_CASE("pitfall: an interrupted save hides nothing, and a series keeps its last few") {
  const scratch_folder scratch;
  on_line(2, [&](const line& mesh) {
    gs::checkpoint_series series(scratch / "run", 2);
    CHECK(!series.latest());
    for (const int step : {1, 2}) series.save(step, filled(mesh, step));
    on_first_rank(mesh, [&] {
      fs::remove(series.path_of(2) / "gshard.index.json");
      fs::remove(part_of(series.path_of(2), 1));
      write_file(series.path_of(1) / "notes.txt", "mine");
    });
    CHECK((series.latest() == 1 && loaded(mesh, series.path_of(1)) == numbers(4, 1)));
    CHECK_ERROR(loaded(mesh, series.path_of(2)), file, "step-2", "did not finish");
    CHECK_ERROR(loaded(mesh, scratch / "run"), file, "series", "step-1");

    series.save(2, filled(mesh, 2));
    CHECK((loaded(mesh, series.path_of(2)) == numbers(4, 2) && names_in(series.path_of(2)).size() == 3));
    for (const int step : {9, 10}) series.save_in_background(step, filled(mesh, step));
    series.wait();
    CHECK((names_in(scratch / "run") == std::set<std::string>{"gshard.lock", "step-1", "step-9", "step-10"}));
    CHECK((names_in(series.path_of(1)) == std::set<std::string>{"notes.txt"}));
    CHECK((series.latest() == 10 && loaded(mesh, series.path_of(10)) == numbers(4, 10)));
  });
}

TEST_CASE("any changed or missing byte is an error on every rank, and the tree stays as it was") {
  const scratch_folder scratch;
  on_line(2, [&](const line& mesh) {
    const fs::path folder = scratch / "c";
    gs::save(folder, std::map<std::string, vector>{{"first", filled(mesh, 1)}, {"last", filled(mesh, 2)}});
    std::map<std::string, vector> tree{{"first", filled(mesh, 7)}, {"last", filled(mesh, 7)}};
    const auto check_refused = [&](const fs::path& file, const std::string& contents, const char* cause) {
      const std::string intact = contents_of(file);
      on_first_rank(mesh, [&] { write_file(file, contents); });
      CHECK_ERROR(gs::load(folder, tree), file, file.string(), cause);
      on_first_rank(mesh, [&] { write_file(file, intact); });
    };
    const fs::path part = part_of(folder, 1);
    const std::string bytes = contents_of(part);
    check_refused(part, bytes.substr(0, bytes.size() - 1) + 'x', "'last'");
    check_refused(part, bytes.substr(0, bytes.size() - 1), "'last'");
    check_refused(part, bytes + 'x', "1 bytes follow");
    check_refused(part, std::string(8, '\xff') + bytes.substr(8), "100 MB");
    check_refused(part, "version https://git-lfs.github.com/spec/v1\n", "Git LFS");
    for (std::size_t size = 0; size < bytes.size(); size += 7) check_refused(part, bytes.substr(0, size), "cut short");

    const fs::path index = folder / "gshard.index.json";
    const std::string listing = contents_of(index);
    for (std::size_t i = 0; i < listing.size(); i += 3) {
      std::string changed = listing;
      changed[i] ^= 1;
      check_refused(index, changed, "");
    }
    check_refused(index, R"({"format": "gshard", "version": 2})", "version 2");
    on_first_rank(mesh, [&] { fs::remove(part); });
    CHECK_ERROR(gs::load(folder, tree), file, part.string(), "'first'");
    CHECK((values_of(tree["first"]) == numbers(4, 7) && values_of(tree["last"]) == numbers(4, 7)));
  });
}

TEST_CASE("a tree that does not match is refused by name, and so is a folder that cannot be written") {
  const scratch_folder scratch;
  on_line(2, [&](const line& mesh) {
    using tree = std::map<std::string, vector>;
    const auto load = [&](auto into, const gs::load_options& options = {}) { gs::load(scratch / "c", into, options); };
    const vector w = filled(mesh, 1);
    gs::save(scratch / "c", tree{{"p", w}, {"q", w}});
    CHECK_ERROR(load(tree{{"p", w}, {"q", filled(mesh, 1, 5)}}), file, "'q'", "F32[4]", "F32[5]");
    CHECK_ERROR(load(tree{{"p", w}, {"r", w}}), file, "'r'", "no such tensor");
    CHECK_ERROR(load(tree{{"p", w}}), file, "'q'", "allow_unused");
    const gs::load_options part{.allow_unused = true, .rename = [](const std::string& /*path*/) { return "q"; }};
    CHECK_NOTHROW(load(w, part));
    CHECK_ERROR(load(gs::cast<std::int32_t>(w), part), file, "F32[4]", "I32[4]");
    CHECK_ERROR(gs::save(scratch / "c" / "gshard.index.json" / "inside", w), file, "gshard.index.json");
    CHECK_ERROR(gs::save(scratch / "c", tree{{"__metadata__", w}}), file, "reserved");
    CHECK_NOTHROW(load(tree{{"p", w}, {"q", w}}));
  });
}

TEST_CASE("Hugging Face's files load, single or indexed, from every floating-point type") {
  on_planes([](const plane& mesh) {
    const auto expected = (gs::iota<float, spec<b, a>>(mesh, {3, 5}) - 7) / 8;
    for (const char* path : {"single", "single/model.safetensors", "indexed", "indexed/model.safetensors.index.json"}) {
      std::map<std::string, gs::sharded_tensor<float, plane, spec<b, a>>> tree;
      for (const char* name : {"layer.f32", "layer.f16", "layer.bf16"}) tree[name] = expected * 0;
      gs::load(fixture(path), tree);
      for (const auto& entry : tree) CHECK(values_of(entry.second) == values_of(expected));
    }
  });
}

TEST_CASE("an index cannot name a file outside its folder") {
  const scratch_folder scratch;
  on_line(2, [&](const line& mesh) {
    const fs::path index = scratch / "model.safetensors.index.json";
    on_first_rank(mesh, [&] { write_file(index, R"({"weight_map": {"tensor": "../model.safetensors"}})"); });
    CHECK_ERROR(loaded(mesh, index), file, "not beside it");
  });
}

TEST_CASE("JSON past its limits is refused before it is kept") {
  const scratch_folder scratch;
  const auto refused = [&](const std::string& source, const char* cause) {
    on_line(2, [&](const line& mesh) {
      on_first_rank(mesh, [&] { write_file(scratch / "index.json", source); });
      CHECK_ERROR(loaded(mesh, scratch / "index.json"), file, cause);
    });
  };
  refused(std::string(17, '['), "nested deeper than the limit of 16");
  refused(std::string(16, '[') + std::string(16, ']'), "of another format");
}

TEST_CASE("stored_shapes lists the global shapes without a mesh") {
  const scratch_folder folder;
  on_lines([&](const line& mesh) {
    gs::save(folder / "run", std::pair{gs::zeros<float, spec<x, whole>>(mesh, {5, 3}), 7});
    CHECK((gs::stored_shapes(folder / "run") ==
           std::map<std::string, std::vector<std::int64_t>>{{"0", {5, 3}}, {"1", {}}}));
    mesh.fence();
  });
  CHECK(gs::stored_shapes(fixture("indexed")) == gs::stored_shapes(fixture("single")));
  CHECK_ERROR(gs::stored_shapes(folder / "none"), file, "none");
}

}  // namespace
}  // namespace test
