#include "causal_lm/generate.hpp"

#include <exception>
#include <iostream>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>

#include "common/input_lines.hpp"
#include "common/text_file.hpp"

namespace causal_lm {
namespace {

class prompt_answerer {
 public:
  prompt_answerer(common::any_mesh mesh, const options& o, const text_codec& codec, nn::generate_options how,
                  answerer answer)
      : mesh_(std::move(mesh)), o_(&o), codec_(&codec), how_(std::move(how)), answer_(std::move(answer)) {}

  /// The answers before a faulty prompt are printed before it is refused.
  void add(const std::string& text, const std::string& source) {
    try {
      prompts_.push_back(checked_tokens(text, source));
    } catch (const std::runtime_error&) {
      flush();
      throw;
    }
    if (std::ssize(prompts_) == o_->recipe.batch) flush();
  }

  void flush() {
    std::vector<token_list> asked = prompts_;
    std::erase(asked, token_list{});
    const bool streams = !o_->flags.json && !prompts_.empty() && !prompts_.front().empty();
    text_codec::stream first(*codec_);
    nn::generate_options how = how_;
    how.key = gs::random::fold_in(how_.key, batches_++);
    how.on_token = [&](std::size_t sequence, std::int32_t token) {
      if (streams && sequence == 0) common::print(mesh_, first.add(token));
    };
    const std::vector<token_list> answers = answer_(asked, how);
    std::string lines;
    for (std::size_t i = 0, next = 0; i < prompts_.size(); ++i) {
      const token_list tokens = prompts_[i].empty() ? token_list{} : answers[next++];
      lines += (streams && i == 0 ? first.finish() : line_for(tokens)) + '\n';
    }
    common::print(mesh_, lines);
    prompts_.clear();
  }

 private:
  [[nodiscard]] token_list checked_tokens(const std::string& text, const std::string& source) const {
    token_list tokens = text.empty() ? token_list{} : codec_->encode(text, source);
    if (std::ssize(tokens) < how_.max_length) return tokens;
    throw std::runtime_error(
        source + ": it has " + std::to_string(tokens.size()) + " tokens, which leaves no room in " +
        (how_.max_length < o_->shape.max_length ? "generation_config.json's max_length; give --max-tokens"
                                                : "the model's limit of " + std::to_string(how_.max_length)));
  }

  [[nodiscard]] std::string line_for(const token_list& tokens) const {
    if (!o_->flags.json) return codec_->decode(tokens);
    nlohmann::json object{{"tokens", tokens}};
    if (!o_->uses_ids) object["text"] = codec_->decode(tokens);
    return object.dump();
  }

  common::any_mesh mesh_;
  const options* o_;
  const text_codec* codec_;
  nn::generate_options how_;
  answerer answer_;
  std::vector<token_list> prompts_;  // an empty one gets an empty answer
  std::uint64_t batches_ = 0;
};

}  // namespace

void answer_prompts(const Mesh& mesh, const options& o, const text_codec& codec, nn::generate_options how,
                    const answerer& answer) {
  prompt_answerer prompts(mesh, o, codec, std::move(how), answer);
  if (o.prompt) {
    prompts.add(common::as_text(*o.prompt, "--prompt"), "--prompt");
  } else if (!o.input.empty()) {
    prompts.add(common::read_text(o.input), o.input);
  } else {
    constexpr std::size_t longest_line = std::size_t{1} << 24U;
    std::int64_t number = 0;
    const auto take = [&](const std::vector<std::string>& lines, bool are_last) {
      for (const std::string& line : lines) prompts.add(line, "standard input: line " + std::to_string(++number));
      if (are_last) prompts.flush();
    };
    return common::read_lines(mesh, longest_line, take);
  }
  prompts.flush();
}

}  // namespace causal_lm
