// What keeps saved work from being lost, and the files that other programs read and write.

#include <thread>

#include "support/folders.hpp"
#include "support/reference.hpp"

namespace test {
namespace {

namespace fs = std::filesystem;
using vector = gs::sharded_tensor<float, line, spec<x>>;

vector three_of(const line& mesh, int value) { return gs::full<float, spec<x>>(mesh, {3}, value); }

numbers three_in(const line& mesh, const fs::path& path) {
  vector t = three_of(mesh, -1);
  gs::load(path, t);
  return values_of(t);
}

std::string safetensors(const std::string& header, const std::vector<float>& values) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header +
         std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
}

std::string entry(const char* name, int first) {
  return text('"', name, R"(":{"dtype":"F32","shape":[3],"data_offsets":[)", first, ',', first + 12, "]}");
}

TEST_CASE("only one series at a time saves into a folder") {
  const scratch_folder folder;
  on_line(processes().value_or(2), [&](const line& mesh) {
    gs::checkpoint_series second(folder / "run");
    mesh.fence();
    {
      gs::checkpoint_series first(folder / "run");
      first.claim(mesh);
      CHECK_ERROR(second.save(1, three_of(mesh, 2)), file, "another run is saving there");
      first.save(1, three_of(mesh, 1));
      CHECK(gs::checkpoint_series(folder / "run").latest() == 1);
    }
    CHECK_ERROR(second.save(1, three_of(mesh, 2)), file, "another run has saved step 1");
    CHECK(three_in(mesh, second.path_of(1)) == numbers(3, 1));
    CHECK(second.latest() == 1);
    second.save(2, three_of(mesh, 2));
    CHECK(three_in(mesh, second.path_of(2)) == numbers(3, 2));
  });
  CHECK(std::distance(fs::directory_iterator(folder / "run"), {}) == 2);
}

TEST_CASE("a series neither empties nor overwrites what a link in it leads to") {
  const scratch_folder folder;
  on_line(processes().value_or(2), [&](const line& mesh) {
    gs::save(folder / "best", three_of(mesh, 7));
    on_first_rank(mesh, [&] {
      fs::create_directory(folder / "run");
      for (const char* name : {"run/step-10", "run/step-11"})
        fs::create_directory_symlink(folder / "best", folder / name);
    });
    gs::checkpoint_series series(folder / "run", 1);
    series.save(11, three_of(mesh, 11));
    CHECK(!fs::is_symlink(series.path_of(10)));
    CHECK(three_in(mesh, series.path_of(11)) == numbers(3, 11));
    CHECK(three_in(mesh, folder / "best") == numbers(3, 7));
  });
}

TEST_CASE("a background save completes with no wait, and poll tells when it has") {
  const scratch_folder folder;
  on_line(processes().value_or(3), [&](const line& mesh) {
    gs::checkpoint_series series(folder / "run", 1);
    series.save(1, three_of(mesh, 1));
    series.save_in_background(2, three_of(mesh, 2));
    while (series.latest() != 2) std::this_thread::yield();
    CHECK(three_in(mesh, series.path_of(2)) == numbers(3, 2));
    while (!series.poll()) std::this_thread::yield();
    CHECK(!fs::exists(series.path_of(1)));
  });
}

TEST_CASE("a background save that fails is thrown by poll, or else fails the run") {
  const scratch_folder folder;
  const auto doomed = [&](const line& mesh) {
    on_first_rank(mesh, [&] { fs::create_directories(folder / "blocked/gshard.index.json/occupied"); });
    return gs::save_in_background(folder / "blocked", three_of(mesh, 1));
  };
  const int ranks = processes().value_or(2);
  on_line(ranks, [&](const line& mesh) {
    gs::pending_save save = doomed(mesh);
    const auto keep_polling = [&] {
      while (!save.poll()) std::this_thread::yield();
    };
    CHECK_ERROR(keep_polling(), file, "cannot replace it");
  });
  CHECK_ERROR(on_line(ranks, [&](const line& mesh) { static_cast<void>(doomed(mesh)); }), file,
              "a save that nothing waited for failed", "cannot replace it");
}

TEST_CASE("a path that ends in .safetensors is one file of whole tensors") {
  const scratch_folder folder;
  on_line(processes().value_or(3), [&](const line& mesh) {
    const fs::path file = folder / "new/base.safetensors";
    gs::save(file, three_of(mesh, 5));
    const std::string header =
        R"({"__metadata__":{"format":"pt"},"tensor":{"data_offsets":[0,12],"dtype":"F32","shape":[3]}})";
    CHECK(contents_of(file) == safetensors(header + std::string(5, ' '), {5, 5, 5}));
    mesh.fence();

    const auto tree = [&](int value) {
      return std::tuple{gs::cast<gs::bfloat16>(three_of(mesh, value)), value, std::to_string(value),
                        gs::sum<0>(gs::iota<double, spec<x, whole>>(mesh, {4, 2}) * value)};
    };
    gs::save_in_background(file, tree(2)).wait();
    auto back = tree(0);
    gs::load(file, back);
    CHECK(values_of(std::get<0>(back)) == numbers(3, 2));
    CHECK((std::get<1>(back) == 2 && std::get<2>(back) == "2"));
    CHECK(values_of(std::get<3>(back)) == numbers{24, 32});
    CHECK(std::distance(fs::directory_iterator(folder / "new"), {}) == 1);

    on_first_rank(mesh, [&] { fs::create_directory(folder / "old.safetensors"); });
    CHECK_ERROR(gs::save(folder / "old.safetensors", back), file, "it is a folder");
  });
}

TEST_CASE("Hugging Face's files: tied names load, one file comes before an index, and tensors may not overlap") {
  const scratch_folder folder;
  on_line(processes().value_or(2), [&](const line& mesh) {
    const fs::path file = folder / "model.safetensors";
    const auto write = [&](const std::string& fields, const std::vector<float>& values) {
      on_first_rank(mesh, [&] { write_file(file, safetensors('{' + fields + '}', values)); });
    };
    write(R"("__metadata__":{"head":"embed","note":"none"},)" + entry("embed", 0), {1, 2, 3});
    on_first_rank(mesh,
                  [&] { write_file(folder / "model.safetensors.index.json", R"({"weight_map":{"embed":"gone"}})"); });
    std::map<std::string, vector> both{{"embed", three_of(mesh, 0)}, {"head", three_of(mesh, 0)}};
    gs::load(folder / "", both);
    CHECK(values_of(gs::concat<0>(both["embed"], both["head"])) == numbers{1, 2, 3, 1, 2, 3});
    CHECK(gs::stored_shapes(file).size() == 2);
    both.erase("embed");
    gs::load(file, both);

    write(entry("a", 0) + ',' + entry("b", 8), {1, 2, 3, 4, 5});
    CHECK_ERROR(gs::stored_shapes(file), file, "'b' overlaps 'a'");
    write(entry("a", 0) + ',' + entry("b", 16), {1, 2, 3, 4, 5, 6, 7});
    CHECK_ERROR(gs::stored_shapes(file), file, "4 bytes before 'b' are in no tensor");
  });
}

TEST_CASE("an optimizer resumes exactly in bfloat16, and opens a checkpoint from before it kept remainders") {
  const scratch_folder folder;
  on_line(processes().value_or(2), [&](const line& mesh) {
    const auto one = gs::cast<gs::bfloat16>(three_of(mesh, 1));
    auto w = one;
    gs::optimizer optimizer(gs::sgd{1e-3}, w, {.accumulate = 2});
    for (int call = 0; call < 8; ++call) {
      gs::save(folder / "now", std::tie(w, optimizer));
      optimizer = gs::optimizer(gs::sgd{1e-3}, w, {.accumulate = 2});
      gs::load(folder / "now", std::tie(w, optimizer));
      optimizer.step(w, one * (call % 2 == 0 ? 40 : 0), call % 2 == 0 ? 1 : 39);
    }
    CHECK(values_of(w) == numbers(3, 1 - 1.0 / 256));

    // Version 1's optimizer, after one of its two batches.
    using counts = std::map<std::string, std::int64_t>;
    const std::tuple earlier{counts{{"updates", 0}, {"skipped", 0}, {"accumulated", 1}},
                             std::map<std::string, vector>{{"state.tensor.gradient", three_of(mesh, 232)}}};
    gs::save(folder / "earlier", earlier);
    const auto rename = [](const std::string& path) { return (path.starts_with("state") ? "1." : "0.") + path; };
    gs::load(folder / "earlier", optimizer, {.rename = rename});
    w = one;
    optimizer.step(w, one * 768);
    CHECK(values_of(w) == numbers(3, 0.5));
  });
}

}  // namespace
}  // namespace test
