// Pre-trains a Switch Transformer on a text file, or runs one of Hugging Face's T5 models. See --help.

#include <algorithm>
#include <functional>
#include <iostream>
#include <stdexcept>

#include "common/dry_run.hpp"
#include "common/input_lines.hpp"
#include "common/text_trainer.hpp"
#include "switch_transformer/folder_text.hpp"
#include "switch_transformer/generate.hpp"
#include "switch_transformer/pretrained.hpp"
#include "switch_transformer/spans.hpp"

namespace t5 {
namespace {

pass training_pass(const options& o) {
  return {{}, o.recipe.training.dropout, o.recipe.capacity_factor, o.flags.remat, o.recipe.expert_dropout};
}

void print_dry_run(const options& o) {
  const recipe& r = o.recipe;
  const span_corruption task(r.context);
  const prediction predicted = predict_step<Mesh>(
      mesh_sizes(o.flags), o.flags, r.training, training_pass(o),
      [&]<class W>(const Mesh& mesh, W /*type*/) { return initial_weights<W>(mesh, r.shape, gs::random::key(0)); },
      [&]<class T>(const auto& w, const Mesh& mesh, const pass& how, T /*type*/) {
        const auto rows =
            gs::zeros<std::int32_t, gs::spec_of<token_ids>>(mesh, {r.batch, task.inputs() + task.targets()});
        return loss_of<T>(w, rows, task.inputs(), r.groups, how);
      });
  predicted.print(o.flags, {{"input_tokens", task.inputs()}, {"target_tokens", task.targets()}},
                  "each sequence         " + std::to_string(task.inputs()) + " input tokens and " +
                      std::to_string(task.targets()) + " targets\n");
}

/// A window's spans follow from where it starts, so held-out losses can be compared between runs.
text_windows corrupted_windows(const token_list& tokens, const recipe& r, const with_sentinels& pieces) {
  const span_corruption task(r.context);
  const auto corrupt = [task, sentinels = pieces.sentinels(), end = r.shape.rules.end](std::int64_t start, auto window,
                                                                                       auto row) {
    task.corrupt(window, gs::random::key(static_cast<std::uint64_t>(start)), sentinels, end, row);
  };
  return {tokens, r.context, r.context, task.inputs() + task.targets(), task.targets(), corrupt};
}

template <class T>
void show_examples(generator<T> answer, const text_windows& text, const with_sentinels& pieces, bool prints) {
  const std::int64_t inputs = text.row_length - text.predicted;
  for (const auto& [name, start] : {std::pair{"trained on", std::int64_t{0}}, {"held out", text.first_held_out()}}) {
    token_list row(static_cast<std::size_t>(text.row_length));
    text.read(start, row);
    const token_list source(row.begin(), row.begin() + inputs);
    const token_list found = answer.outputs({&source, 1}).front();
    if (!prints) continue;
    std::cout << name << ": " << pieces.decode(source)
              << "\n  hidden: " << pieces.decode({row.begin() + inputs, row.end()})
              << "\n  answer: " << pieces.decode(found) << '\n';
  }
}

template <class T, class W = gs::accumulator_t<T>>
void run_rank(const Mesh& mesh, const options& o, const tokenized_text& text, const with_sentinels& pieces,
              std::optional<rehearsal> trial) {
  recipe r = o.recipe;
  const bool reads_folder = !o.flags.resume_from && !r.pretrained.empty();
  if (reads_folder) r.shape = pretrained_reader<W>::untie_unequal(mesh, r.pretrained, r.shape);
  const text_windows windows = corrupted_windows(text.tokens, r, pieces);
  const optional_key key = o.flags.resume_from ? std::nullopt : optional_key(r.training.key_for(purpose::weights));
  text_trainer<W, token_ids, recipe, transformer<W>> trainer(
      mesh, r, o.flags, windows,
      reads_folder ? pretrained_reader<W>::read(mesh, r.pretrained, r.shape) : initial_weights<W>(mesh, r.shape, key),
      [&](const transformer<W>& w, const token_ids& rows, const pass& how) {
        return loss_of<T>(w, rows, windows.row_length - windows.predicted, how.key ? r.groups : r.batch, how);
      });
  if (trial) return trainer.rehearse(*trial, training_pass(o));
  if (text.has_changed) say(mesh, changed_text_warning);
  generator<T> answer(trainer.weights(), pieces, o);
  if (o.flags.evaluates) {
    trainer.print_held_out_loss();
  } else if (o.flags.generates) {
    answer_lines(mesh, std::ref(answer));
    answer.finish();
  } else if (trainer.run(training_pass(o)) && !text.tokens.empty()) {
    show_examples(answer, windows, pieces, mesh.rank() == 0);
  }
}

with_sentinels pieces_of(const options& o) {
  try {
    return {o.recipe.text.pieces, o.recipe.added_tokens.value};
  } catch (const std::runtime_error& fault) {
    throw std::runtime_error(o.recipe.pretrained + "spiece.model: " + fault.what());
  }
}

int run_program(int argc, char** argv, options o) {
  if (o.flags.dry_run) {
    print_dry_run(o);
    return 0;
  }
  if (o.flags.generates) std::ios::sync_with_stdio(false);  // or std::cin cannot say whether more input is ready
  recipe& r = o.recipe;
  const bool learns_pieces = r.text.pieces.empty();
  if (!learns_pieces && pieces_of(o).size() > r.shape.vocabulary)
    throw std::runtime_error(
        r.pretrained +
        "config.json: vocab_size is less than the pieces of spiece.model, the sentinels and the added tokens");
  const bool reads_text = learns_pieces || o.flags.needs_data(r.training);
  auto text = reads_text ? read_tokens(r.text, {r.shape.vocabulary - with_sentinels::count, r.context, false})
                         : tokenized_text{};
  const with_sentinels pieces = pieces_of(o);
  if (reads_text && !r.pretrained.empty()) fit_to_tokenizer(text, r, pieces);
  if (learns_pieces) r.shape.vocabulary = pieces.size();
  return launch<Mesh>(argc, argv, mesh_sizes(o.flags), r.training,
                      [&]<class T>(const Mesh& mesh, T /*type*/, std::optional<rehearsal> trial) {
                        run_rank<T>(mesh, o, text, pieces, trial);
                      });
}

}  // namespace
}  // namespace t5

int main(int argc, char** argv) {
  return common::exit_code_of("switch_transformer", argc, argv, t5::parse_options, t5::run_program);
}
