// interop/numpy_test.py exchanges files with NumPy itself.

#include "support/folders.hpp"
#include "support/sweeps.hpp"

namespace test {
namespace {

/// With a header of version 1 that is not padded.
std::string npy_file(const std::string& fields, const std::string& elements) {
  return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(fields.size()) + '\0' + fields + elements;
}

TEST_CASE("a .npy file goes from any layout to any other") {
  const scratch_folder folder;
  sweep(4, [&](const gs::detail::context_ptr& ranks, chooser& pick) {
    const dense value = pick.values(pick.shape(3, pick.from(0, 1), 5));
    write_npy(folder / "t.npy", place(ranks, value, pick.layout(3), gs::detail::dtype::f32));
    CHECK(holds(read_npy(folder / "t.npy", ranks, gs::detail::dtype::f64, pick.layout(3)), value));
  });
}

TEST_CASE("no rank holds a whole .npy array, and bfloat16 is written as float") {
  const scratch_folder folder;
  on_line(4, [&](const line& mesh) {
    const auto t = gs::random::normal<gs::bfloat16, spec<whole, x>>(mesh, {1100, 1000}, gs::random::key(0));
    gs::save_npy(folder / "new/t.npy", t);
    const auto back = gs::load_npy<gs::bfloat16, spec<whole, x>>(mesh, folder / "new/t.npy");
    CHECK(mesh.memory().peak_bytes < t.size() * 4);
    CHECK(std::filesystem::file_size(folder / "new/t.npy") == 128 + 1100 * 1000 * 4);
    CHECK(gs::item(gs::all(back == t)));
  });
}

TEST_CASE("a .npy file may be column-major and big-endian, and a faulty one is refused on every rank") {
  const scratch_folder folder;
  on_line(2, [&](const line& mesh) {
    const auto load = [&](const std::string& contents) {
      on_first_rank(mesh, [&] { write_file(folder / "t.npy", contents); });
      return values_of(gs::load_npy<std::uint8_t, spec<x, whole>>(mesh, folder / "t.npy"));
    };
    const auto with = [](const char* type, const char* shape, const std::string& elements) {
      return npy_file(text("{'descr': ", type, ", 'fortran_order': True, 'shape': ", shape, ", }\n"), elements);
    };
    const std::string words("\0\1\0\2\0\3\0\4\0\5\0\6", 12);
    CHECK(load(with("'>u2'", "(2L, 3L)", words)) == numbers{1, 3, 5, 2, 4, 6});
    CHECK_ERROR(load(with("'>u2'", "(7, 1)", words + "\1\1")), file, "the value 257, which uint8 cannot hold");
    CHECK_ERROR(load(with("'>u2'", "(2, 4)", words)), file, "load_npy: ", "t.npy: it is cut short");
    CHECK_ERROR(load(with("'>u2'", "(6,)", words)), file, "its shape is [6], but the spec has 2 dimensions");
    CHECK_ERROR(load(with("'<f2'", "(2, 3)", words)), file, "floating-point");
    CHECK_ERROR(load(with("'|O'", "(2, 3)", words)), file, "its element type is '|O'");
    CHECK_ERROR(load(with("''", "(2, 3)", words)), file, "its element type is ''");
    CHECK_ERROR(load(with("[('a', '<i2')]", "(2, 3)", words)), file, "records");
    CHECK_ERROR(load(with("'>u2'", "(2, -3)", words)), file, "negative");
    CHECK_ERROR(load(with("'>u2'", "(4294967296, 4294967296)", words)), file, "[4294967296, 4294967296]");
    CHECK_ERROR(load(with("'>u2'", "(2, x)", words)), file, "malformed");
    CHECK_ERROR(load(with("'>u2'", "(2, 3)", "").substr(0, 30)), file, "its header is cut short");
    CHECK_ERROR(load("PK\3\4"), file, ".npz");
    CHECK_ERROR(load(""), file, "not a .npy file");
    const auto t = gs::full<std::int32_t, spec<x>>(mesh, {2}, 257);
    on_first_rank(mesh, [&] { std::filesystem::create_symlink("t.npy", folder / "link.npy"); });
    gs::save_npy(folder / "link.npy", t);
    CHECK(values_of(gs::load_npy<gs::float16, spec<x>>(mesh, folder / "t.npy")) == numbers{257, 257});
    CHECK_ERROR((gs::load_npy<gs::bfloat16, spec<x>>(mesh, folder / "t.npy")), file, "257, which bfloat16 cannot hold");
    CHECK_ERROR(gs::save_npy(folder / "", t), file, "it is a folder");
    CHECK_ERROR(gs::save_npy(folder / "t.npy/u.npy", t), file, "save_npy: ");
    CHECK(std::distance(std::filesystem::directory_iterator(folder / ""), {}) == 2);
  });
}

}  // namespace
}  // namespace test
