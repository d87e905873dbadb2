// Traces and pictures.

#include <map>
#include <nlohmann/json.hpp>

#include "support/folders.hpp"
#include "support/mixed_model.hpp"
#include "support/own_operations.hpp"

namespace test {
namespace {

/// The one trace in a folder, whatever its number.
nlohmann::json trace_in(const std::filesystem::path& folder) {
  return nlohmann::json::parse(contents_of(*std::filesystem::directory_iterator(folder)))["traceEvents"];
}

void run_traced(const std::filesystem::path& folder, int rows, const std::function<void(const plane&)>& body) {
  std::filesystem::create_directories(folder);
  const std::string file = folder / "trace.json";
  gs::detail::run_settings settings;
  settings.trace_file = file.c_str();
  gs::detail::run_ranks(grid_of({rows, 2}), settings,
                        [&](const gs::detail::context_ptr& ranks) { body(gs::detail::access::make<plane>(ranks)); });
}

TEST_CASE("a trace has every rank's operations and collectives, with all their bytes and FLOPs") {
  if (!can_run(4)) return;
  const scratch_folder folder;
  std::array<std::pair<double, std::int64_t>, 4> counted;
  counted.fill({-1, 0});
  run_traced(folder / "traces", 2, [&](const plane& mesh) {
    train_mixed_model(mesh);
    const auto own = [](const auto& w) { return gs::sum(gs::apply(own_product{}, gs::apply(own_product{}, w, w), w)); };
    static_cast<void>(gs::value_and_grad(own, gs::zeros<double, spec<whole, whole>>(mesh, {3, 3})));
    counted.at(static_cast<std::size_t>(mesh.rank())) = {mesh.flops(), mesh.traffic().total().bytes};
  });
  if (!gs::detail::speaks_for_the_job()) return;
  std::array<std::pair<double, std::int64_t>, 4> traced{};
  std::map<std::string, int> calls;
  for (const auto& event : trace_in(folder / "traces")) {
    ++calls[event["name"].get<std::string>()];
    if (event["ph"] != "X") continue;
    auto& [flops, bytes] = traced.at(event["pid"].get<std::size_t>());
    flops += event["args"]["flops"].get<double>();
    if (event["cat"] == "collective") bytes += event["args"]["bytes"].get<std::int64_t>();
  }
  for (std::size_t rank = 0; rank < 4; ++rank)
    CHECK((counted.at(rank).first < 0 || traced.at(rank) == counted.at(rank)));
  for (const char* name : {"step", "nn::convolution", "nn::convolution gradient", "moe::dispatch",
                           "nn::attention gradient", "reshape", "own_product", "own_product gradient"}) {
    INFO(name);
    CHECK(calls[name] >= 4 * 2);
  }
  CHECK(!calls.contains("other"));
}

TEST_CASE("a rank that fails leaves its own trace, and a path that cannot be written is refused first") {
  if (!can_run_threads()) return;
  const scratch_folder folder;
  const auto failing = [](const plane& mesh) {
    static_cast<void>(gs::zeros<float, spec<a>>(mesh, {4}));
    throw std::runtime_error("on purpose");
  };
  CHECK_ERROR(run_traced(folder / "traces", 1, failing), rank_failed, "on purpose");
  int with_zeros = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder / "traces")) {
    with_zeros +=
        nlohmann::json::parse(contents_of(file))["traceEvents"].dump().find("zeros") != std::string::npos ? 1 : 0;
  }
  CHECK(with_zeros >= 1);
  gs::detail::run_settings settings;
  settings.trace_file = "/nonexistent/trace.json";
  CHECK_ERROR(gs::detail::run_ranks(grid_of({2}), settings, [](const auto& /*ranks*/) { FAIL("it ran"); }), file,
              "cannot write the trace");
}

TEST_CASE("Kokkos Tools hear of each operation as a region") {
#ifdef GSHARD_USE_KOKKOS
  static std::vector<std::string> heard;
  on_line(1, [](const line& /*mesh*/) {});  // which starts Kokkos
  Kokkos::Tools::Experimental::set_push_region_callback([](const char* name) { heard.emplace_back(name); });
  Kokkos::Tools::Experimental::set_pop_region_callback([] { heard.emplace_back("end"); });
  on_line(1, [](const line& mesh) { static_cast<void>(gs::exp(gs::zeros<float, spec<x>>(mesh, {4}))); });
  Kokkos::Tools::Experimental::set_push_region_callback(nullptr);
  Kokkos::Tools::Experimental::set_pop_region_callback(nullptr);
  if (can_run(1)) CHECK(heard == std::vector<std::string>{"gshard::zeros", "end", "gshard::exp", "end"});
#else
  skip("it needs the Kokkos backend");
#endif
}

struct odd_axis : gs::axis<"<&>"> {};

template <class Spec, class Mesh = plane>
std::string picture(const gs::mesh_sizes<Mesh>& sizes, const gs::detail::shape_for<Spec>& shape, bool as_svg = false) {
  std::string drawn;
  static_cast<void>(gs::dry_run<Mesh>(sizes, gs::topology::named("h100"), [&](const Mesh& mesh) {
    drawn = as_svg ? gs::draw_svg(gs::zeros<float, Spec>(mesh, shape)) : gs::draw(gs::zeros<float, Spec>(mesh, shape));
  }));
  return drawn;
}

TEST_CASE("a picture shows each shard's indices and ranks") {
  CHECK(picture<spec<b, a>>({2, 2}, {3, 1}) ==
        "float[3, 1] spec<b, a> on mesh<a=2, b=2>\n"
        "+------------+------------+\n"
        "| rank 0     | rank 2     |\n"
        "| [0:2, 0:1] | empty      |\n"
        "+------------+------------+\n"
        "| rank 1     | rank 3     |\n"
        "| [2:3, 0:1] | empty      |\n"
        "+------------+------------+\n");
  const auto has = [](const std::string& drawn, const char* part) { return drawn.find(part) != std::string::npos; };
  CHECK(has(picture<partial<spec<>, b>>({2, 2}, {}), "| ranks 0+1, 2+3 |"));
  CHECK(has(picture<spec<a>>({{2, 1}, gs::device_assignment({1, 0})}, {4}), "| rank 1 | rank 0 |"));
  const std::string large = picture<spec<whole, a, whole>>({512, 64}, {1, 1024, 1});
  CHECK((large.size() < 3000 && has(large, "[0:1, 1022:1024, 0:1]")));
}

TEST_CASE("an axis's name stays text in SVG") {
  const std::string svg = picture<spec<odd_axis>, gs::mesh<odd_axis>>({2}, {4}, true);
  CHECK((svg.starts_with("<svg") && svg.ends_with("</svg>\n")));
  CHECK(svg.find(">float[4] spec&lt;&lt;&amp;&gt;&gt; on mesh&lt;&lt;&amp;&gt;=2&gt;</text>") != std::string::npos);
  CHECK(svg.find(">[2:4]</text>") != std::string::npos);
}

}  // namespace
}  // namespace test
