// Trains PaLM's language model on a text file, and writes with it. See --help.

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string_view>

#include "common/text_file.hpp"
#include "common/text_trainer.hpp"
#include "palm/dry_run.hpp"

namespace palm {
namespace {

using common::purpose;
using common::say;
using common::token_list;

/// Once the cache holds a whole context, it starts again from the last half.
template <class T, class W>
void write_sample(const transformer<W>& weights, const options& o, const common::vocabulary& pieces) {
  const Mesh mesh = weights.norm.mesh();
  const std::int64_t context = o.recipe.context;
  token_list text = encode_lines(pieces, '\n' + o.prompt);
  decoder<T> next(weights);
  std::int64_t unread = std::min(std::ssize(text), context);
  for (std::int64_t i = 0; i < o.sample && !common::is_interrupted(mesh); ++i, unread = 1) {
    if (next.length() == context) {
      next = decoder<T>(weights);
      unread = (context + 1) / 2;
    }
    const auto ids = gs::from_global<gs::spec_of<token_ids>>(mesh, {1, unread},
                                                             std::span(text).last(static_cast<std::size_t>(unread)));
    const auto key = gs::random::fold_in(o.recipe.training.key_for(purpose::samples), static_cast<std::uint64_t>(i));
    text.push_back(static_cast<std::int32_t>(gs::item(nn::sample(next(ids), o.temperature, key))));
  }
  if (mesh.rank() == 0 && o.sample > 0) std::cout << decode_lines(pieces, text).substr(1) << '\n';
}

template <class T>
void report_utilisation(const Mesh& mesh, const options& o, const common::work_done& done, std::int64_t weights) {
  if (done.tokens == 0) return;
  const double peak = mesh.size() * (o.peak_flops > 0 ? o.peak_flops : measured_gemm_rate<T>(mesh));
  const double useful = done.tokens * model_flops_per_token(o.recipe.shape, weights, o.recipe.context);
  const double hardware = mesh.all_reduce(done.flops) / done.seconds / peak;
  say(mesh, "model FLOPs utilisation ", percent(useful / done.seconds / peak), ", hardware ", percent(hardware),
      ", of ", std::llround(peak / 1e9), " GFLOP/s");
  if (hardware > 1) {
    say(mesh, "warning: training ran faster than that peak rate, so the utilisation is too high; ",
        o.peak_flops > 0 ? "raise --peak-flops"
                         : "the machine was probably busy while the rate was measured, so give --peak-flops");
  }
}

/// `to_vector` gathers along the axes that split a weight, so each pod sees its own copy.
template <class W>
void compare_pods(const transformer<W>& weights) {
  const Mesh mesh = weights.norm.mesh();
  std::uint64_t hash = 0;
  const auto add = [&](const std::string& /*path*/, const auto& weight) {
    const std::vector<W> values = gs::to_vector(weight);
    hash = common::hash_of({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(W)}, hash);
  };
  gs::tree_for_each(add, weights);
  const auto own = static_cast<std::int64_t>(hash);
  if (mesh.all_reduce(own, gs::reduce_op::min) != mesh.all_reduce(own, gs::reduce_op::max))
    throw std::runtime_error("the pods' weights differ");
  say(mesh, "the weights of ", mesh.size<pod>(), " pods have the same bits, with the hash ", hash);
}

int run_program(int argc, char** argv, options o) {
  if (o.flags.dry_run) {
    print_dry_run(o);
    return 0;
  }
  recipe& r = o.recipe;
  o.prompt = common::as_text(o.prompt, "--prompt");
  const bool reads_text = !o.flags.resume_from || o.flags.needs_data(r.training);
  const auto text =
      reads_text ? read_tokens(r.text, {r.shape.vocabulary, r.context + 1, true}) : common::tokenized_text{};
  const common::vocabulary pieces(r.text.pieces);
  r.shape.vocabulary = pieces.size();
  const auto run_rank = [&]<class T>(const Mesh& mesh, T /*type*/, std::optional<common::rehearsal> trial) {
    using W = gs::accumulator_t<T>;
    common::text_trainer<W, token_ids, recipe, transformer<W>> trainer(
        mesh, r, o.flags, {text.tokens, r.context + 1, r.context},
        initial_weights<W>(mesh, r.shape, r.training.key_for(purpose::weights)), &loss_of<T, W>);
    const pass how{{}, r.training.dropout, 0, o.flags.remat};
    if (trial) return trainer.rehearse(*trial, how);
    if (text.has_changed) say(mesh, common::changed_text_warning);
    if (o.flags.evaluates) return trainer.print_held_out_loss();
    if (!o.flags.generates && !trainer.run(how)) return;
    report_utilisation<T>(mesh, o, trainer.done(), common::count_of(trainer.weights()));
    if (o.compares_pods) compare_pods(trainer.weights());
    write_sample<T>(trainer.weights(), o, pieces);
  };
  return common::launch<Mesh>(argc, argv, o.mesh_sizes(), r.training, run_rank);
}

}  // namespace
}  // namespace palm

int main(int argc, char** argv) {
  return common::exit_code_of("palm", argc, argv, palm::parse_options, palm::run_program);
}
