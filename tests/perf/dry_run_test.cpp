#include <cmath>
#include <filesystem>

#include "support/folders.hpp"
#include "support/mixed_model.hpp"

namespace test {
namespace {

/// With round figures, and no cost but those that a test sets.
gs::topology ideal_machine() {
  gs::topology t;
  t.name = "ideal";
  t.float_flops = t.double_flops = 1e9;
  t.memory_bytes = 1e12;
  t.memory_bandwidth = 1e30;
  t.link_bandwidth = 1e6;
  return t;
}

void check_prediction(const plane& mesh, const mixed_model_options& options, bool pads_slots) {
  gs::detail::access::context_of(mesh)->pads_slots = pads_slots;
  gs::topology machine = ideal_machine();
  machine.pads_slots = pads_slots;
  machine.cpu_workers = gs::detail::host_reads_tensors ? mesh.space().concurrency() : 0;
  train_mixed_model(mesh, options);
  const gs::cost_report report =
      gs::dry_run<plane>({mesh.size<a>(), mesh.size<b>()}, machine,
                         [&](const plane& dry) { train_mixed_model(dry, options); }, {.rank = mesh.rank()});
  CHECK(text(report.run.traffic) == text(mesh.traffic()));
  CHECK((report.run.flops == mesh.flops() && mesh.flops() > 0));
  CHECK(report.steps == options.steps);
  // MPI and NCCL pack their parcels, which a dry run leaves out.
  const auto peak = static_cast<double>(mesh.memory().peak_bytes);
  if (mesh.transport() == "threads")
    CHECK(static_cast<double>(report.peak_bytes) == doctest::Approx(peak).epsilon(0.05));
}

TEST_CASE("a dry run has every rank's exact bytes and FLOPs at a fixed capacity, and its memory") {
  on_planes([](const plane& mesh) { check_prediction(mesh, {}, true); });
  // Unpadded, that needs every slot to fill.
  on_plane(2, 2, [](const plane& mesh) {
    check_prediction(mesh, {.router = {.capacity = 3, .as_in_paper = true}, .experts = 2}, false);
  });
}

TEST_CASE("a dry run allocates nothing, reads zeros, and leaves files alone") {
  const scratch_folder folder;
  constexpr std::int64_t side = std::int64_t{1} << 24;
  const gs::cost_report report = gs::dry_run<line>({2048}, gs::topology::named("tpu-v3"), [&](const line& mesh) {
    CHECK((mesh.is_dry_run() && mesh.size() == 2048 && mesh.all_reduce(1) == 2048));
    auto t = gs::full<float, spec<x, whole>>(mesh, {side, side}, 1);
    CHECK(gs::item(gs::sum(t)) == 0);
    CHECK(t.local()(8191, side - 1) == 0);
    gs::save(folder / "saved", t);
    gs::load(folder / "absent", t);
    const auto never = [](const auto&... /*arguments*/) { FAIL("it was called"); };
    CHECK(values_of(gs::local_map<spec<x>>({3}, never, t)) == numbers{0, 0, 0});
    CHECK(gs::batch_stream<float, line, spec<x>>(mesh, {side}, 5, never).next().size() == side);
  });
  CHECK(!std::filesystem::exists(folder / "saved"));
  CHECK(static_cast<double>(report.peak_bytes) == doctest::Approx(4.0 * side * side / 2048).epsilon(0.01));
  CHECK((!report.fits() && text(report).find("does not fit") != std::string::npos));
}

TEST_CASE("steps go by value_and_grad, by updates, or by marks, and an endless loop is ended") {
  const auto run = [](std::int64_t accumulate, bool marks) {
    return gs::dry_run<line>(
        {1}, ideal_machine(),
        [&](const line& mesh) {
          auto w = gs::zeros<float, spec<whole, whole>>(mesh, {10, 10});
          gs::optimizer optimizer(gs::sgd{.learning_rate = 1}, w, {.accumulate = accumulate});
          for (int i = 0;; ++i) {
            if (marks && i % 5 == 1) mesh.begin_step();
            optimizer.step(
                w,
                gs::value_and_grad([](const auto& p) { return gs::sum(gs::einsum<"ab,bc->ac">(p, p)); }, w).gradients);
          }
        },
        {.max_steps = 4});
  };
  const gs::cost_report plain = run(1, false);
  CHECK((plain.stopped && plain.steps == 4 && plain.step.flops == 3 * 2000 && plain.run.flops == 4 * 3 * 2000));
  CHECK(plain.step.seconds == doctest::Approx(6e-6).scale(0));
  CHECK(plain.step.utilization() == doctest::Approx(1));
  const auto once = [](const line& mesh) {
    auto w = gs::zeros<float, spec<whole, whole>>(mesh, {10, 10});
    const auto loss = [](const auto& p) { return gs::sum(gs::einsum<"ab,bc->ac">(p, p)); };
    gs::optimizer(gs::sgd{}, w).step(w, gs::value_and_grad(loss, w).gradients);
    static_cast<void>(loss(w));
  };
  CHECK(gs::dry_run<line>({1}, ideal_machine(), once).step.flops == 3 * 2000);  // without what follows the update
  CHECK(run(3, false).step.flops == 3 * 3 * 2000);
  CHECK(run(1, true).step.flops == 5 * 3 * 2000);
}

/// Each of the ranks has a million bytes.
template <class From, class To>
double seconds_to_shard(const gs::topology& machine, const gs::mesh_sizes<plane>& sizes) {
  return gs::dry_run<plane>(sizes, machine,
                            [](const plane& mesh) {
                              const std::int64_t n = mesh.size<a>();
                              const std::int64_t rows = std::same_as<From, spec<a, whole>> ? n : 1;
                              static_cast<void>(gs::shard<To>(gs::zeros<float, From>(mesh, {rows, 1 << 18})));
                            })
             .step.seconds /
         1.048576;
}

TEST_CASE("collectives take the times that can be worked out by hand") {
  using addends = partial<spec<whole, whole>, a>;
  const auto near = [](double expected) { return doctest::Approx(expected).scale(0); };
  gs::topology machine = ideal_machine();
  machine.torus_dimensions = 2;
  for (const int side : {4, 32}) {
    // Total bytes × mean hops ÷ total bandwidth, with side / 2 hops and four links to a node.
    CHECK(seconds_to_shard<spec<a, whole>, spec<whole, a>>(machine, {side * side, 1}) == near(side / 2.0 / 4));
    CHECK(seconds_to_shard<addends, spec<whole, whole>>(machine, {side * side, 1}) ==
          near(2 * (1 - 1.0 / side / side) / 4));
  }
  // One ring of the torus has two links to a node.
  CHECK(seconds_to_shard<spec<a, whole>, spec<whole, whole>>(machine, {8, 8}) == near(7.0 / 2));

  machine.torus_dimensions = 0;
  machine.devices_per_node = 4;
  machine.node_bandwidth = 1e8;
  // Across four nodes, a node's four ranks share its link. An assignment keeps the axis within the node.
  CHECK(seconds_to_shard<spec<a, whole>, spec<whole, whole>>(machine, {4, 4}) == near(3 * 4));
  CHECK(seconds_to_shard<spec<a, whole>, spec<whole, whole>>(machine, {{4, 4}, gs::on_nodes<a>(4)}) == near(3 / 100.0));
  CHECK(seconds_to_shard<spec<a, whole>, spec<whole, a>>(machine, {16, 1}) == near(4 * 12 / 16.0));
  machine.link_bandwidth = 0;
  CHECK_ERROR((seconds_to_shard<addends, addends>(machine, {5, 1})), mesh,
              "5 devices, but the topology ideal links only 4");
}

TEST_CASE("a ring's transfers hide behind its products, where the topology lets them") {
  gs::topology machine = ideal_machine();
  const auto seconds = [&] {
    return gs::dry_run<line>({4}, machine,
                             [](const line& mesh) {
                               static_cast<void>(gs::ring_einsum<"ab,bc->ac", spec<x, whole>>(
                                   gs::zeros<float, spec<x, whole>>(mesh, {16000, 500}),
                                   gs::zeros<float, spec<whole, x>>(mesh, {500, 2000})));
                             })
        .step.seconds;
  };
  // A block takes 2 s to multiply, and 1 s to arrive.
  CHECK(seconds() == doctest::Approx(4 * 2));
  machine.overlaps = false;
  CHECK(seconds() == doctest::Approx(4 * 2 + 3));
}

TEST_CASE("a topology is read back from its JSON, and a faulty one is named") {
  if (!can_run_threads()) return;
  const scratch_folder folder;
  const std::string file = folder / "machine.json";
  const auto read = [&](const std::string& contents) {
    write_file(file, contents);
    return gs::topology::named(file);
  };
  gs::topology machine = gs::topology::named("tpu-v4");
  machine.name = "a \"pod\"\n";
  machine.torus_sides = {4, 4, 8};
  CHECK(read("\xEF\xBB\xBF" + machine.json() + "\r\n").json() == machine.json());
  CHECK_ERROR(gs::topology::named("tpu"), invalid_argument, "'tpu' is not tpu-v3, tpu-v4, h100 or a file");
  CHECK_ERROR(read("[]"), file, "one JSON object");
  CHECK_ERROR(read(R"({"memory": 1})"), file, "'memory' is not a field");
  CHECK_ERROR(read(R"({"devices_per_node": 1.5})"), file, "devices_per_node has the wrong type");
  CHECK_ERROR(read(R"({"memory_bytes": -1})"), file, "memory_bytes must be finite and at least 0");
  CHECK_ERROR(read(R"({"memory_bytes": 1})"), file, "memory_bandwidth must be positive");
  CHECK_ERROR(read(std::string(70000, ' ')), file, "at most 64 KiB");
  CHECK_ERROR(gs::dry_run<plane>({1, 1}, machine, [](const plane& mesh) { train_mixed_model(mesh); }), invalid_argument,
              "has no double_flops");
}

}  // namespace
}  // namespace test
