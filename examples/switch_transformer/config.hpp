#pragma once

// What a Hugging Face folder says of its model.

#include <string>

#include "switch_transformer/architecture.hpp"
#include "switch_transformer/search_settings.hpp"

namespace t5 {

/// From config.json and the tensors' names. What the model cannot do is refused by its field's name.
architecture read_architecture(const std::string& folder);

/// The bytes of its SentencePiece model.
std::string read_pieces(const std::string& folder);

/// From the tokenizer's files, as a table for `with_sentinels`.
std::string read_added_tokens(const std::string& folder);

/// generation_config.json, or else config.json. It is not checked until a run generates.
generation_file read_generation_file(const std::string& folder);

/// The embeddings have several names, of which a file may keep any one.
std::string embeddings_name(const std::string& folder);

}  // namespace t5
