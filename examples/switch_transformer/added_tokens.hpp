#pragma once

// Reads the tokens that a Hugging Face tokenizer finds in a text before SentencePiece cuts the rest.

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "common/json_fields.hpp"
#include "switch_transformer/sentinels.hpp"

namespace t5 {

using common::json;
using common::json_fields;

/// It follows Transformers' order of precedence among the files, and its numbering.
class added_tokens_reader {
 public:
  /// As a table for `with_sentinels`. `pieces` are the texts of spiece.model, and `end` is one of them.
  static std::string read(const std::filesystem::path& folder, const std::vector<std::string>& pieces,
                          const std::string& end) {
    const auto settings = json_fields::if_present(folder / "tokenizer_config.json");
    const auto tokenizer = json_fields::if_present(folder / "tokenizer.json");
    const auto numbers = json_fields::if_present(folder / "added_tokens.json");
    const bool is_legacy = !settings.has("added_tokens_decoder");
    const auto names = is_legacy ? json_fields::if_present(folder / "special_tokens_map.json") : settings;
    settings.require("split_special_tokens", {false});
    const json_fields& for_end = names.has("eos_token") ? names : settings;
    if (text_of(for_end.at("eos_token", end)) != end) for_end.refuse("eos_token", "it must be " + end);
    const std::int64_t sentinels = settings.count("extra_ids", with_sentinels::count, 0, 100000);

    added_tokens_reader reader;
    reader.number_vocabulary(pieces, tokenizer, sentinels);
    for (const json_fields* file : {&settings, &names}) reader.note_special_tokens(*file);
    if (is_legacy) {
      reader.declare_numbers(numbers);
      reader.declare_list(tokenizer);
    } else {
      reader.declare_decoder(settings);
    }
    for (const auto& [id, token] : reader.declared_) reader.add_declared(id, token);
    for (const auto& [text, source] : reader.special_) reader.add_special(text, source);
    for (std::int64_t i = 0; i < sentinels; ++i) reader.add_special(sentinel_text(i), {&settings, "extra_ids"});
    for (const char* mark : {"<pad>", "</s>", "<unk>"}) {
      if (reader.ids_.contains(mark)) reader.add_special(mark, {});
    }
    std::vector<added_token> tokens;
    tokens.reserve(reader.added_.size());
    for (const auto& entry : reader.added_) tokens.push_back(entry.second);
    return table_of(tokens);
  }

 private:
  struct origin {
    const json_fields* file = nullptr;
    std::string field;

    [[noreturn]] void refuse(const std::string& rule) const { file->refuse(field, rule); }
  };

  struct declaration {
    json token;
    origin source;
  };

  static json text_of(const json& token) { return token.is_object() ? token.value("content", json()) : token; }

  void number(const std::string& text) { ids_.emplace(text, size_++); }

  /// Transformers prefers the vocabulary of tokenizer.json, so that must be spiece.model's, and then sentinels.
  void number_vocabulary(const std::vector<std::string>& pieces, const json_fields& tokenizer, std::int64_t sentinels) {
    for (const std::string& piece : pieces) number(piece);
    if (!tokenizer.has("model")) {
      for (std::int64_t i = sentinels; i-- > 0;) number(sentinel_text(i));
      return;
    }
    const json& model = tokenizer.all().at("model");
    const json vocab = model.is_object() ? model.value("vocab", json()) : json();
    const char* rule = "its vocab must be the pieces of spiece.model, and then only sentinels";
    if (!vocab.is_array() || vocab.size() < pieces.size()) tokenizer.refuse("model", rule);
    for (std::size_t id = 0; id < vocab.size(); ++id) {
      if (!vocab[id].is_array() || vocab[id].empty() || !vocab[id][0].is_string()) tokenizer.refuse("model", rule);
      const auto text = vocab[id][0].get<std::string>();
      if (id < pieces.size() ? text != pieces[id] : !is_sentinel(text)) tokenizer.refuse("model", rule);
      if (id >= pieces.size()) number(text);
    }
  }

  void note_special_tokens(const json_fields& file) {
    for (const auto& [field, value] : file.all().items()) {
      const bool is_list = field == "additional_special_tokens" || field == "extra_special_tokens";
      if (!is_list && !field.ends_with("_token")) continue;
      for (const json& token : is_list ? value : json::array({value})) {
        const json text = text_of(token);
        if (text.is_string()) special_.emplace(text.get<std::string>(), origin{&file, field});
      }
    }
  }

  void declare(const json& id, const json& token, const origin& source) {
    if (!id.is_number_integer() || !token.is_object() || !text_of(token).is_string() ||
        text_of(token).get<std::string>().empty())
      source.refuse("each token needs an integer id and a text");
    declared_.insert_or_assign(id.get<std::int64_t>(), declaration{token, source});
  }

  void declare_numbers(const json_fields& file) {
    for (const auto& [text, id] : file.all().items())
      declare(id, {{"content", text}, {"special", special_.contains(text)}}, {&file, text});
  }

  void declare_list(const json_fields& file) {
    for (const json& token : file.at("added_tokens"))
      declare(token.is_object() ? token.value("id", json()) : json(), token, {&file, "added_tokens"});
  }

  void declare_decoder(const json_fields& file) {
    const json tokens = file.at("added_tokens_decoder");
    for (const auto& [id, token] : tokens.items())
      declare(json::parse(id, nullptr, false), token, {&file, "added_tokens_decoder"});
  }

  /// Transformers numbers new tokens in a row, whatever a file says, so a gap would change their meaning.
  void add_declared(std::int64_t id, const declaration& declared) {
    const auto text = text_of(declared.token).get<std::string>();
    const auto flag = [&](const std::string& name, bool fallback) {
      const json value = declared.token.value(name, json(fallback));
      if (!value.is_boolean()) declared.source.refuse(name + " of " + text + " must be true or false");
      return value.get<bool>();
    };
    if (!ids_.contains(text)) number(text);
    if (ids_.at(text) != id) {
      declared.source.refuse(text + " has the id " + std::to_string(id) + ", but its place in the vocabulary is " +
                             std::to_string(ids_.at(text)));
    }
    if (flag("single_word", false)) declared.source.refuse("single_word of " + text + " must be false");
    added_[text] = {text, ids_.at(text), flag("normalized", !flag("special", false)), flag("lstrip", false),
                    flag("rstrip", false)};
  }

  void add_special(const std::string& text, const origin& source) {
    if (!ids_.contains(text)) source.refuse(text + " has no id; save the tokenizer again with save_pretrained");
    added_.emplace(text, added_token{text, ids_.at(text)});
  }

  std::int32_t size_ = 0;
  std::map<std::string, std::int32_t> ids_;
  std::map<std::string, origin> special_;
  std::map<std::int64_t, declaration> declared_;
  std::map<std::string, added_token> added_;
};

}  // namespace t5
