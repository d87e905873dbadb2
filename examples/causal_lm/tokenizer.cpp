#include "causal_lm/tokenizer.hpp"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>
#include <new>

namespace causal_lm {
namespace {

using common::json;
using common::json_fields;

constexpr const char* gpt2_words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// The steps of a part of the pipeline, which may be a Sequence.
std::vector<json_fields> steps_of(const json_fields& part, const char* list) {
  if (part.all().empty()) return {};
  if (part.at("type") != "Sequence") return {part};
  std::vector<json_fields> steps;
  for (json& step : part.list(list)) steps.push_back(part.part(list, std::move(step)));
  return steps;
}

json kind_of(const json_fields& step, const std::vector<json>& supported) {
  if (!step.has("type")) step.refuse("type", "each step must have one");
  return step.one_of("type", supported);
}

std::string string_in(const json_fields& fields, const char* name) {
  std::string text = fields.at(name).is_string() ? fields.at(name).get<std::string>() : "";
  if (text.empty()) fields.refuse(name, "it must be some text");
  return text;
}

}  // namespace

void tokenizer::added_tokens::add(const std::string& content, std::int32_t token) {
  by_content_[content] = token;
  lengths_[content.front()].insert(content.size());
}

void tokenizer::added_tokens::split(std::string_view text, token_list& tokens,
                                    const std::function<void(std::string_view)>& between) const {
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
    const auto lengths = lengths_.find(text[at]);
    if (lengths == lengths_.end()) continue;
    for (const std::size_t length : lengths->second) {
      const auto found = by_content_.find(text.substr(at, length));
      if (found == by_content_.end()) continue;
      if (at > done) between(text.substr(done, at - done));
      tokens.push_back(found->second);
      done = at + found->first.size();
      break;
    }
  }
  if (done < text.size()) between(text.substr(done));
}

json_fields tokenizer::checked_kind(json_fields file) {
  const std::vector<json_fields> cuts = steps_of(file.part("pre_tokenizer"), "pretokenizers");
  if (cuts.empty() || cuts.back().at("type") != "ByteLevel")
    file.refuse("pre_tokenizer", "only byte-level BPE is read, so tokenize elsewhere and give --tokens");
  kind_of(file.part("decoder"), {"ByteLevel"});
  return file;
}

tokenizer::tokenizer(const json_fields& file) : model_(file.part("model")) {
  for (const json_fields& step : steps_of(file.part("normalizer"), "normalizers"))
    composes_ = kind_of(step, {"NFC"}) == "NFC";
  const std::vector<json_fields> cuts = steps_of(file.part("pre_tokenizer"), "pretokenizers");
  for (const json_fields& step : cuts) {
    kind_of(step, &step == &cuts.back() ? std::vector<json>{"ByteLevel"} : std::vector<json>{"Split", "Digits"});
    read_cuts(step);
  }
  for (const json_fields& step : steps_of(file.part("post_processor"), "processors")) {
    if (kind_of(step, {"ByteLevel", "TemplateProcessing"}) == "TemplateProcessing") read_marks(step);
  }
  for (const auto& [bytes, token] : model_.vocabulary()) bytes_[token] = bytes;
  for (json& token : file.list("added_tokens")) read_added_token(file.part("added_tokens", std::move(token)));
}

void tokenizer::read_cuts(const json_fields& step) {
  cut& added = cuts_.emplace_back();
  if (step.at("type") == "ByteLevel") {
    added.adds_space = step.flag("add_prefix_space", true);
    if (step.flag("use_regex", true)) added.by.emplace(gpt2_words);
  } else if (step.at("type") == "Digits") {
    added.by.emplace(step.flag("individual_digits") ? R"(\p{N})" : R"(\p{N}+)");
  } else {
    added.keeps_only_matches = step.one_of("behavior", {"Isolated", "Removed"}) == "Removed";
    if (added.keeps_only_matches) step.require("invert", {true});
    added.by.emplace(string_in(step.part("pattern"), "Regex"));
  }
}

void tokenizer::read_marks(const json_fields& step) {
  token_list before;
  bool is_after = false;
  for (json& entry : step.list("single")) {
    const json_fields piece = step.part("single", std::move(entry));
    is_after = is_after || piece.has("Sequence");
    if (piece.has("Sequence")) continue;
    const json_fields mark = step.part("special_tokens").part(string_in(piece.part("SpecialToken"), "id"));
    for (const json& id : mark.list("ids")) {
      if (!id.is_number_unsigned() || id > INT32_MAX) mark.refuse("ids", "they must be tokens");
      (is_after ? after_ : before).push_back(id);
    }
  }
  before_.insert(before_.begin(), before.begin(), before.end());
}

void tokenizer::read_added_token(const json_fields& token) {
  for (const char* name : {"single_word", "lstrip", "rstrip"}) token.require(name, {false});
  const std::string content = string_in(token, "content");
  const auto id = static_cast<std::int32_t>(token.count("id", nullptr, 0, INT32_MAX));
  token.flag("normalized") ? in_normalized_text_.add(normalized(content), id) : in_raw_text_.add(content, id);
  bytes_[id] = token.flag("special") ? "" : bytes_of_token(content);
}

std::string tokenizer::normalized(std::string_view text) const {
  if (!composes_) return std::string(text);
  utf8proc_uint8_t* composed = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &composed,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<void, void (*)(void*)> owner(composed, std::free);
  if (size < 0) throw std::runtime_error(std::string("cannot normalise the text: ") + utf8proc_errmsg(size));
  return {reinterpret_cast<const char*>(composed), static_cast<std::size_t>(size)};
}

void tokenizer::encode_from_cut(std::size_t number, std::string_view text, token_list& tokens) const {
  if (number == cuts_.size()) return model_.encode(text, tokens);
  const cut& step = cuts_[number];
  if (step.adds_space && !text.starts_with(' ')) return encode_from_cut(number, ' ' + std::string(text), tokens);
  if (!step.by) return encode_from_cut(number + 1, text, tokens);
  step.by->split(text, [&](std::string_view piece, bool is_match) {
    if (is_match || !step.keeps_only_matches) encode_from_cut(number + 1, piece, tokens);
  });
}

token_list tokenizer::encode(std::string_view text) const {
  token_list tokens = before_;
  in_raw_text_.split(text, tokens, [&](std::string_view raw) {
    in_normalized_text_.split(normalized(raw), tokens,
                              [&](std::string_view rest) { encode_from_cut(0, rest, tokens); });
  });
  tokens.insert(tokens.end(), after_.begin(), after_.end());
  return tokens;
}

std::string tokenizer::bytes_of(std::int32_t token) const {
  const auto found = bytes_.find(token);
  return found == bytes_.end() ? "" : found->second;
}

}  // namespace causal_lm
