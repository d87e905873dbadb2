#include <CLI/CLI.hpp>
#include <iostream>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "calibrate.hpp"
#include "common/decimal_flags.hpp"
#include "convolution_job.hpp"
#include "machine.hpp"
#include "moe_job.hpp"
#include "predict.hpp"
#include "search_report.hpp"
#include "shared_options.hpp"
#include "workload_runner.hpp"

namespace bench {
namespace {

constexpr const char* main_examples = R"(Examples:
  gshard-bench einsum --help
  gshard-bench moe --help
  gshard-bench --workloads benchmarks/peers/workloads.json --benchmark_filter=einsum --benchmark_format=json

Under mpirun the ranks are MPI processes, and otherwise threads.)";

constexpr const char* einsum_examples =
    R"(A sharding is a list of label:axis. a:x+y splits a by x and then by y; partial:x makes the tensor
partial over x; whole replicates it.

Examples:
  gshard-bench einsum "gsec,gsm->egcm" --size g=8,s=256,e=16,c=32,m=512 --mesh x=2 --in g:x --in g:x --out e:x
  gshard-bench einsum "ab,bc->ac" --size a=512,b=512,c=512 --mesh x=2,y=2 --in a:x,b:y --in b:y --out a:x+y --check
  mpirun -n 2 gshard-bench einsum "ab,bc->ac" --size a=64,b=64,c=64 --in a:x --in whole --json
  gshard-bench einsum "ab,bc->ac" --size a=512,b=512,c=2048 --mesh x=2 --search --in a:x --in any --memory-limit 6MB
  gshard-bench einsum "ab,bc->ac" --size a=65536,b=8192,c=8192 --mesh x=64 --in a:x --in c:x --out a:x --ring --dry-run)";

constexpr const char* moe_examples =
    R"(In the mesh, an axis named data splits the groups and one named model the hidden width. One more,
under any name, splits the groups and the experts. The rate counts only the router and the tokens kept.

Examples:
  gshard-bench moe --mesh x=2 --check
  gshard-bench moe --router top_k --k 8 --activation swiglu --experts 64 --hidden 256 --dtype bfloat16 --train
  gshard-bench moe --mesh data=2,expert=2 --tokens 1024 --experts 8 --capacity-factor 1.25 --dense --csv)";

constexpr const char* convolution_examples =
    R"(The mesh's first axis splits the images' rows, and its second their columns.

Example:
  gshard-bench convolution --height 1024 --width 1024 --inputs 3 --outputs 16 --kernel 5 --mesh x=2,y=2 --check)";

constexpr const char* calibrate_examples = R"(Examples:
  gshard-bench calibrate > machine.json
  mpirun -n 2 gshard-bench calibrate > cluster.json
  GSHARD_TOPOLOGY=machine.json GSHARD_DRY_RUN=2 your_program)";

const std::map<std::string, double> byte_units{{"b", 1},        {"kb", 1e3},     {"mb", 1e6},
                                               {"gb", 1e9},     {"tb", 1e12},    {"kib", 0x1p10},
                                               {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};

/// CLI11's own transform keeps only six digits.
std::string in_bytes(const std::string& given) {
  char* end = nullptr;
  const double number = std::strtod(given.c_str(), &end);
  const auto unit = byte_units.find(*end == '\0' ? "b" : CLI::detail::to_lower(CLI::detail::trim_copy(end)));
  if (unit == byte_units.end()) throw CLI::ValidationError("'" + given + "' is not a size such as 64MB or 2GiB");
  return std::to_string(number * unit->second);
}

struct einsum_command {
  shared_options shared;
  einsum_request request;
  std::string sizes;
  std::string output;
  bool searches = false;
  std::optional<double> memory_limit;
  std::size_t timed = 3;

  void add_to(CLI::App& app) {
    CLI::App* command = app.add_subcommand("einsum", "Time one sharded einsum, or find its best sharding");
    command->add_option("equation", request.equation, "Such as \"ab,bc->ac\"")->required();
    command->add_option("--size", sizes, "Each label's size, such as a=64,b=32");
    command->add_option("--in", request.inputs, "A sharding, once per operand; with none, all are whole")
        ->allow_extra_args(false);
    const CLI::Option* out =
        command->add_option("--out", output, "The result's sharding; with none it is inferred, and nothing moves");
    command->add_flag("--ring", request.ring, "Use ring_einsum");
    CLI::Option* search =
        command->add_flag("--search", searches, "Rank every sharding that --in and --out leave out, or give as any");
    command
        ->add_option("--memory-limit", memory_limit,
                     "For a rank in the search, such as 64MB or 2GiB; by default, the device's")
        ->transform(in_bytes)
        ->type_name("SIZE")
        ->needs(search);
    command->add_option("--top", timed, "How many of the best to time, if the mesh is real")
        ->check(CLI::Range(0, 1000))
        ->capture_default_str()
        ->needs(search);
    shared.add_to(*command);
    command->callback([this, out] {
      request.sizes = parse_sizes(sizes);
      request.type = shared.element();
      if (out->count() > 0) request.output = output;
      const grid mesh = shared.parsed_mesh();
      searches ? run_search(sized(mesh)) : shared.run(request.equation, make_einsum_job(request, mesh), mesh);
    });
  }

  void run_search(const grid& mesh) const {
    const std::vector<einsum_request> requests = every_sharding(request, mesh);
    const std::optional<gs::topology> named = shared.named_topology();
    const bool is_like_this_machine = !named || (named->cpu_workers == 0) == gs::detail::on_gpu;
    const bool real = !shared.is_dry() && is_real(mesh) && is_like_this_machine;
    if (!(memory_limit.value_or(1) > 0)) refuse("--memory-limit must be positive");
    if (shared.check && !real)
      refuse("--check: nothing is run, because the mesh or the topology is not this machine's");
    const gs::topology machine = named ? *named : real ? calibrate(mesh.size()) : gs::topology::named("h100");
    search_result result = rank_shardings(requests, mesh, machine, memory_limit.value_or(machine.memory_bytes));
    for (candidate& best : std::span(result.ranking).first(real ? std::min(timed, result.ranking.size()) : 0)) {
      const measurement m = measure(make_einsum_job(best.request, mesh), mesh, shared.repeats, shared.check);
      if (m.check && !m.check->passed()) refuse("a result differs from one rank's by ", m.check->error);
      best.measured_seconds = m.seconds.wall;
      if (m.check) best.check_error = m.check->error;
    }
    if (gs::detail::speaks_for_the_job()) write_search(std::cout, shared.format(), result, mesh, machine);
  }
};

struct convolution_command {
  shared_options shared;
  convolution_request request;

  void add_to(CLI::App& app) {
    CLI::App* command =
        app.add_subcommand("convolution", "Time one convolution of images that are split between ranks");
    command->add_option("--images", request.images, "Images in the batch")->capture_default_str();
    command->add_option("--height", request.height, "An image's rows")->capture_default_str();
    command->add_option("--width", request.width, "Its columns")->capture_default_str();
    command->add_option("--inputs", request.inputs, "Its channels")->capture_default_str();
    command->add_option("--outputs", request.outputs, "The result's channels")->capture_default_str();
    command->add_option("--kernel", request.kernel, "A filter's side")->capture_default_str();
    command->add_flag("--train", request.train, "Take the gradients of the output's mean square too");
    shared.add_to(*command);
    command->callback([this] {
      request.type = shared.element();
      shared.run(request.train ? "convolution/train" : "convolution", make_convolution_job(request),
                 shared.parsed_mesh());
    });
  }
};

struct calibrate_command {
  std::optional<int> ranks;

  void add_to(CLI::App& app) {
    CLI::App* command =
        app.add_subcommand("calibrate", "Measure this machine, and print it as a topology for dry runs");
    command->add_option("--ranks", ranks, "By default, mpirun's processes, or one for each core or GPU")
        ->check(CLI::Range(1, gs::detail::max_ranks));
    command->callback([this] {
      if (gs::detail::run_settings().dry_run_sizes != nullptr)
        refuse("calibrate needs a real run; unset GSHARD_DRY_RUN");
      const gs::topology found = calibrate(ranks.value_or(this_machine().processes.value_or(this_machine().devices)));
      if (gs::detail::speaks_for_the_job()) std::cout << found.json() << '\n';
    });
  }
};

struct moe_command {
  shared_options shared;
  moe_request request;

  void add_to(CLI::App& app) {
    CLI::App* command = app.add_subcommand("moe", "Time one mixture-of-experts layer");
    command->add_option("--router", request.router, "How tokens are routed")
        ->check(CLI::IsMember(router_names))
        ->capture_default_str();
    command->add_option("--activation", request.expert, "The experts' activation")
        ->check(CLI::IsMember(expert_names))
        ->capture_default_str();
    command->add_option("--k", request.k, "Experts per token; by default 1 for top1 and expert_choice, and else 2");
    command->add_option("--tokens", request.tokens, "Tokens in all")->capture_default_str();
    command->add_option("--groups", request.groups, "Groups, each routed by itself")->capture_default_str();
    command->add_option("--width", request.model, "The model width")->capture_default_str();
    command->add_option("--hidden", request.hidden, "An expert's hidden width")->capture_default_str();
    command->add_option("--experts", request.experts, "Experts in all")->capture_default_str();
    CLI::Option* capacity = command->add_option("--capacity", request.capacity, "Slots per expert per group");
    command
        ->add_option("--capacity-factor", request.capacity_factor,
                     "The capacity over an even share, or inf to drop nothing; by default, the router's own")
        ->excludes(capacity);
    command->add_option("--weights", request.weights, "Freeze the experts' weights, and pack them so")
        ->check(CLI::IsMember(weights_names))
        ->capture_default_str();
    command->add_flag("--dense", request.dense, "Use the paper's one-hot einsums, not dispatch and combine");
    command->add_flag("--train", request.train, "Take the gradients of the output's mean square too");
    shared.add_to(*command);
    command->callback([this] {
      request.type = shared.element();
      shared.run(
          gs::detail::text("moe/", request.router, request.dense ? "/dense" : "/sparse", request.train ? "/train" : ""),
          make_moe_job(request), moe_mesh(shared.parsed_mesh()));
    });
  }
};

void run_command_line(int argc, char** argv) {
  CLI::App app("Times sharded einsums, mixture-of-experts layers and convolutions, or predicts their costs.",
               "gshard-bench");
  einsum_command einsum;
  moe_command moe;
  convolution_command convolution;
  calibrate_command calibration;
  einsum.add_to(app);
  moe.add_to(app);
  convolution.add_to(app);
  calibration.add_to(app);
  std::string workloads;
  CLI::Option* file = app.add_option("--workloads", workloads,
                                     "Run a file's cases, by default on two ranks; takes Google Benchmark's flags");
  for (CLI::App* command : app.get_subcommands({})) command->excludes(file);
  common::read_integers_as_decimal(app);
  app.require_subcommand(0, 1)->allow_extras();
  app.parse_complete_callback([&] {
    if (file->count() > 0) return;
    if (!app.remaining().empty()) refuse("'", app.remaining().front(), "' is not a command or a flag; see --help");
    if (app.get_subcommands().empty())
      refuse("give einsum, moe, convolution, calibrate or --workloads FILE; see --help");
  });
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    if (!gs::detail::speaks_for_the_job()) return;
    app.exit(request);
    // Not as CLI11's footers, which newer versions wrap in the middle of a command.
    std::cout << (app.got_subcommand("einsum")        ? einsum_examples
                  : app.got_subcommand("moe")         ? moe_examples
                  : app.got_subcommand("convolution") ? convolution_examples
                  : app.got_subcommand("calibrate")   ? calibrate_examples
                                                      : main_examples)
              << '\n';
    return;
  }
  if (file->count() > 0) run_workloads(workloads, app.remaining());
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  return gshard::detail::exit_code_of(argc, argv, [&] { bench::run_command_line(argc, argv); });
}
