#include <CLI/CLI.hpp>
#include <iostream>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "einsum_job.hpp"
#include "measure.hpp"
#include "moe_job.hpp"
#include "report.hpp"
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
  mpirun -n 2 gshard-bench einsum "ab,bc->ac" --size a=64,b=64,c=64 --in a:x --in whole --json)";

constexpr const char* moe_examples =
    R"(In the mesh, an axis named data splits the groups and one named model the hidden width. One more,
under any name, splits the groups and the experts. The rate counts only the router and the tokens kept.

Examples:
  gshard-bench moe --mesh x=2 --check
  gshard-bench moe --router top_k --k 8 --expert swiglu --experts 64 --hidden 256 --dtype bfloat16 --train
  gshard-bench moe --mesh data=2,expert=2 --tokens 1024 --experts 8 --capacity-factor 1.25 --dense --csv)";

struct shared_options {
  std::string mesh = "x=rest";
  std::string type = "float";
  int repeats = 10;
  bool check = false;
  bool json = false;
  bool csv = false;

  void add_to(CLI::App& command) {
    command.add_option("--mesh", mesh, "Axes and their sizes; rest is what mpirun leaves, or 1")->capture_default_str();
    command.add_option("--dtype", type, "The element type")->check(CLI::IsMember(dtype_names))->capture_default_str();
    command.add_option("--repeat", repeats, "Timed steps, after two to warm up")
        ->check(CLI::Range(1, 1000000))
        ->capture_default_str();
    command.add_flag("--check", check, "Compare the result with one rank's, and fail if they differ");
    CLI::Option* as_json = command.add_flag("--json", json, "Print one JSON object");
    command.add_flag("--csv", csv, "Print a header and one row")->excludes(as_json);
  }

  [[nodiscard]] dtype element() const { return dtype_named(type); }

  void run(const std::string& name, const job& work, const grid& ranks) const {
    const measurement result = measure(work, ranks, repeats, check);
    if (!gs::detail::speaks_for_the_job()) return;
    const report_format table = csv ? report_format::csv : report_format::text;
    write_report(std::cout, json ? report_format::json : table, name, element(), result);
    if (result.check && !result.check->passed()) refuse("the result differs from one rank's by ", result.check->error);
  }
};

struct einsum_command {
  shared_options shared;
  einsum_request request;
  std::string sizes;
  std::string output;

  void add_to(CLI::App& app) {
    CLI::App* command = app.add_subcommand("einsum", "Time one sharded einsum");
    command->add_option("equation", request.equation, "Such as \"ab,bc->ac\"")->required();
    command->add_option("--size", sizes, "Each label's size, such as a=64,b=32");
    command->add_option("--in", request.inputs, "A sharding, once per operand; with none, all are whole")
        ->allow_extra_args(false);
    const CLI::Option* out =
        command->add_option("--out", output, "The result's sharding; with none it is inferred, and nothing moves");
    shared.add_to(*command);
    command->callback([this, out] {
      request.sizes = parse_sizes(sizes);
      request.type = shared.element();
      if (out->count() > 0) request.output = output;
      const grid mesh = parse_mesh(shared.mesh);
      shared.run(request.equation, make_einsum_job(request, mesh), mesh);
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
    command->add_option("--expert", request.expert, "The experts' activation")
        ->check(CLI::IsMember(expert_names))
        ->capture_default_str();
    command->add_option("--k", request.k, "Experts per token; by default 1 for top1 and expert_choice, and else 2");
    command->add_option("--tokens", request.tokens, "Tokens in all")->capture_default_str();
    command->add_option("--groups", request.groups, "Groups, each routed by itself")->capture_default_str();
    command->add_option("--model", request.model, "The model width")->capture_default_str();
    command->add_option("--hidden", request.hidden, "An expert's hidden width")->capture_default_str();
    command->add_option("--experts", request.experts, "Experts in all")->capture_default_str();
    CLI::Option* capacity = command->add_option("--capacity", request.capacity, "Slots per expert per group");
    command
        ->add_option("--capacity-factor", request.capacity_factor,
                     "The capacity over an even share, or inf to drop nothing; by default, the router's own")
        ->excludes(capacity);
    command->add_flag("--dense", request.dense, "Use the paper's one-hot einsums, not dispatch and combine");
    command->add_flag("--train", request.train, "Take the gradients of the output's mean square too");
    shared.add_to(*command);
    command->callback([this] {
      request.type = shared.element();
      shared.run(
          gs::detail::text("moe/", request.router, request.dense ? "/dense" : "/sparse", request.train ? "/train" : ""),
          make_moe_job(request), moe_mesh(parse_mesh(shared.mesh)));
    });
  }
};

void run_command_line(int argc, char** argv) {
  CLI::App app("Benchmarks sharded einsums and mixture-of-experts layers.", "gshard-bench");
  einsum_command einsum;
  moe_command moe;
  einsum.add_to(app);
  moe.add_to(app);
  std::string workloads;
  CLI::Option* file = app.add_option("--workloads", workloads,
                                     "Run a file's cases, by default on two ranks; takes Google Benchmark's flags");
  for (CLI::App* command : app.get_subcommands({})) command->excludes(file);
  app.require_subcommand(0, 1)->allow_extras();
  app.parse_complete_callback([&] {
    if (file->count() > 0) return;
    if (!app.remaining().empty()) refuse("'", app.remaining().front(), "' is not a command or a flag; see --help");
    if (app.get_subcommands().empty()) refuse("give einsum, moe or --workloads FILE; see --help");
  });
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    if (!gs::detail::speaks_for_the_job()) return;
    app.exit(request);
    // Not as CLI11's footers, which newer versions wrap in the middle of a command.
    std::cout << (app.got_subcommand("einsum") ? einsum_examples
                  : app.got_subcommand("moe")  ? moe_examples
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
