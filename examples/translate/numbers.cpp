#include "translate/numbers.hpp"

#include <array>
#include <string>

namespace translate {
namespace {

using words = std::array<std::string, 20>;

/// With the separator, unless either is empty.
std::string beside(const std::string& first, const char* separator, const std::string& second) {
  return first.empty() || second.empty() ? first + second : first + separator + second;
}

std::string english(std::size_t n) {
  static const words small{"",         "one",     "two",     "three",     "four",     "five",    "six",
                           "seven",    "eight",   "nine",    "ten",       "eleven",   "twelve",  "thirteen",
                           "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"};
  static const words tens{"", "", "twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"};
  if (n >= 1000) return beside(english(n / 1000) + " thousand", " ", english(n % 1000));
  if (n >= 100) return beside(small.at(n / 100) + " hundred", " ", english(n % 100));
  return n < 20 ? small.at(n) : beside(tens.at(n / 10), "-", small.at(n % 10));
}

std::string german(std::size_t n, bool is_last = true) {
  static const words small{"",         "ein",      "zwei",     "drei",     "vier",     "fünf",    "sechs",
                           "sieben",   "acht",     "neun",     "zehn",     "elf",      "zwölf",   "dreizehn",
                           "vierzehn", "fünfzehn", "sechzehn", "siebzehn", "achtzehn", "neunzehn"};
  static const words tens{"",        "",        "zwanzig", "dreißig", "vierzig",
                          "fünfzig", "sechzig", "siebzig", "achtzig", "neunzig"};
  if (n >= 1000) return german(n / 1000, false) + "tausend" + german(n % 1000);
  if (n >= 100) return small.at(n / 100) + "hundert" + german(n % 100, is_last);
  if (n == 1 && is_last) return "eins";
  return n < 20 ? small.at(n) : beside(small.at(n % 10), "und", tens.at(n / 10));
}

/// "Cent" and "vingt" take an s only when they are multiplied and end the number.
std::string french(std::size_t n, bool is_last = true) {
  static const words small{"",         "un",     "deux",  "trois",    "quatre",   "cinq",    "six",
                           "sept",     "huit",   "neuf",  "dix",      "onze",     "douze",   "treize",
                           "quatorze", "quinze", "seize", "dix-sept", "dix-huit", "dix-neuf"};
  static const words tens{"",          "",         "vingt",    "trente",       "quarante",
                          "cinquante", "soixante", "soixante", "quatre-vingt", "quatre-vingt"};
  if (n >= 1000) return beside(n < 2000 ? "mille" : french(n / 1000, false) + " mille", " ", french(n % 1000));
  const char* plural = is_last && (n == 80 || (n > 100 && n % 100 == 0)) ? "s" : "";
  if (n >= 100) return beside((n < 200 ? "cent" : small.at(n / 100) + " cent") + plural, " ", french(n % 100, is_last));
  if (n < 20) return small.at(n);
  return beside(tens.at(n / 10) + plural, n % 10 == 1 && n < 80 ? " et " : "-", small.at(n < 60 ? n % 10 : n % 20));
}

}  // namespace

std::vector<corpus> numbers_in_words() {
  std::vector<corpus> corpora{{"German", {}, {}}, {"French", {}, {}}};
  for (std::size_t i = 1; i <= 30000; ++i) {
    // The multiplier has no factor in common with the modulus, so the large numbers scatter and never repeat.
    const std::size_t n = i < 1000 ? i : 1000 + i * 617'333 % 999'000;
    const bool in_french = i % 3 == 0;
    corpora[in_french ? 1 : 0].sources.push_back(in_french ? french(n) : german(n));
    corpora[in_french ? 1 : 0].targets.push_back(english(n));
  }
  return corpora;
}

}  // namespace translate
