#include "common/vocabulary.hpp"

#include <sentencepiece_processor.h>
#include <sentencepiece_trainer.h>
#include <utf8cpp/utf8.h>

#include <algorithm>
#include <iterator>
#include <stdexcept>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

namespace common {
namespace {

/// At most about a million of the sentences, evenly spread, so that every process learns the same pieces.
class sentence_sample final : public sentencepiece::SentenceIterator {
 public:
  explicit sentence_sample(const std::vector<const std::string*>& all) : all_(&all) {}

  [[nodiscard]] bool done() const override { return at_ >= all_->size(); }
  void Next() override { at_ += 1 + all_->size() / 1'000'000; }
  [[nodiscard]] const std::string& value() const override { return *(*all_)[at_]; }
  [[nodiscard]] sentencepiece::util::Status status() const override { return {}; }

 private:
  const std::vector<const std::string*>* all_;
  std::size_t at_ = 0;
};

/// Each character needs a piece, and so do the bytes and the marks.
std::int64_t least_size(const std::vector<const std::string*>& sentences) {
  std::unordered_set<std::uint32_t> characters;
  for (sentence_sample sample(sentences); !sample.done(); sample.Next())
    utf8::utf8to32(sample.value().begin(), sample.value().end(), std::inserter(characters, characters.end()));
  return std::ssize(characters) + 300;
}

/// Up to the end of a word if there is one, and else of a character.
std::size_t first_part(std::string_view text) {
  constexpr std::size_t longest = 8192;
  if (text.size() <= longest + 1) return text.size();
  const std::size_t space = text.rfind(' ', longest);
  const std::size_t word = space == std::string_view::npos ? space : text.find_last_not_of(' ', space);
  if (word != std::string_view::npos) return word + 1;
  std::size_t length = longest;
  while (length > 1 && (static_cast<unsigned char>(text[length]) & 0xC0U) == 0x80U) --length;
  return length;
}

void check(const sentencepiece::util::Status& status, const std::string& what) {
  if (!status.ok()) throw std::runtime_error(what + ": " + status.ToString());
}

std::shared_ptr<sentencepiece::SentencePieceProcessor> loaded(const std::string& model) {
  auto pieces = std::make_shared<sentencepiece::SentencePieceProcessor>();
  check(pieces->LoadFromSerializedProto(model), "the vocabulary");
  return pieces;
}

}  // namespace

std::string vocabulary::learn(const std::vector<const std::string*>& sentences, std::int64_t size, cleaning cleans) {
  const std::unordered_map<std::string, std::string> settings{
      {"model_type", "bpe"},
      {"vocab_size", std::to_string(std::max(size, least_size(sentences)))},
      {"hard_vocab_limit", "false"},
      {"byte_fallback", "true"},
      {"character_coverage", "0.9999"},
      {"normalization_rule_name", cleans == cleaning::unicode ? "nmt_nfkc" : "identity"},
      {"remove_extra_whitespaces", cleans == cleaning::none ? "false" : "true"},
      {"num_threads", "1"},
      {"minloglevel", "2"}};
  sentence_sample sample(sentences);
  std::string model;
  check(sentencepiece::SentencePieceTrainer::Train(settings, &sample, &model),
        "cannot learn a vocabulary from the text");
  return model;
}

// In protocol buffers a field that is appended overrides. This one is normalizer_spec { add_dummy_prefix: false }.
vocabulary::vocabulary(const std::string& model)
    : pieces_(loaded(model)), inside_word_(loaded(model + std::string{0x1a, 2, 0x18, 0})) {}

std::int64_t vocabulary::size() const { return pieces_->GetPieceSize(); }

bool vocabulary::is_mark(std::int32_t token) const { return pieces_->IsControl(token) || pieces_->IsUnknown(token); }

// SentencePiece's time and memory grow faster than a sentence does, so a long one goes in parts. It starts each with a
// space, which stands for the one that the cut took out.
token_list vocabulary::encode(const std::string& sentence) const {
  token_list tokens;
  bool starts_word = true;
  for (std::string_view rest = sentence; !rest.empty();) {
    const std::size_t length = first_part(rest);
    token_list part;
    check((starts_word ? pieces_ : inside_word_)->Encode(std::string(rest.substr(0, length)), &part), "the vocabulary");
    tokens.insert(tokens.end(), part.begin(), part.end());
    starts_word = rest.substr(length).starts_with(' ');
    rest.remove_prefix(length + (starts_word ? 1 : 0));
  }
  tokens.push_back(pieces_->eos_id());
  return tokens;
}

std::string vocabulary::decode(const token_list& tokens) const {
  std::string sentence;
  check(pieces_->Decode(tokens, &sentence), "the vocabulary");
  std::ranges::replace_if(sentence, [](char c) { return c >= 0 && c < ' ' && c != '\t'; }, ' ');
  return sentence;
}

}  // namespace common
