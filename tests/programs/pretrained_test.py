"""causal_lm on published files: SmolLM2 against Transformers, and token ids against the `tokenizers` package."""

import json
import random
import unittest
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from support.programs import SOURCE, TrainingTest
from support.safetensors_files import distance, read_tensors
from tokenizers import Tokenizer

SMOLLM2, GRANITE = "HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"
EXPECTED = json.loads((SOURCE / "tests/fixtures/smollm2.json").read_text())
SENTENCES = [
    "She didn't think they'd've paid $1,234.50; IT'S 3rd time we'll ask.",
    "Die Straße führt über größere Brücken, wo Bäcker frühmorgens öffnen.",
    "Съешь же ещё этих мягких французских булок, да выпей чаю.",
    "河流从高山流向大海，两岸住着２０２６户人家。これは試験です。",
]
ODD = [
    *(
        "🙂",
        "👩‍👩‍👧‍👦",
        "🇫🇷",
        "👍🏽",
        "❤️",
        "e\u0301",
        "A\u030a",
        "\u212b",
        "한\u1112\u1161",
        "½²Ⅳ٣",
        "\x04\x7f",
        "\U000f0000",
    ),
    *("<|im_start|>", "<|end_of_text|>", "<|im_", "<|endoftext|><|im_end|>", "<|start_of_role|>", "'S", "'ſ"),
]
SPACES = [" ", " ", "\n", "\t", "\u00a0", "\u3000", "\u2028", "\u180e", "\u0085", "\x1c", "\x0b", "\u200b"]


def downloaded(name, *files):
    try:
        return Path(snapshot_download(name, allow_patterns=list(files)))
    except (HfHubHTTPError, LocalEntryNotFoundError) as fault:
        raise unittest.SkipTest(f"{name} cannot be downloaded") from fault


def mixed_text(size):
    """Four languages, code, emoji and runs of white space."""
    pick = random.Random(0)
    code = "".join(path.read_text() for path in sorted((SOURCE / "examples/causal_lm").iterdir()))

    def excerpt(source, longest):
        start = pick.randrange(len(source))
        return source[start : start + pick.randint(1, longest)]

    kinds = [
        *(lambda sentence=sentence: excerpt(sentence * 2, 80) for sentence in SENTENCES),
        lambda: excerpt(code, 200),
        lambda: pick.choice(ODD),
        lambda: pick.choice(SPACES) * pick.choice([1, 1, 2, 3, 40]),
    ]
    parts = [" " * 100_000, "a" * 100_000]
    while size > 0:
        parts.append(pick.choice(kinds)())
        size -= len(parts[-1].encode())
    return "".join(parts)


def other_pipelines(file):
    """The steps that Qwen, Llama 3 and OLMoE have, on this vocabulary."""
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    words = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"  # noqa: E501
    split = {"type": "Split", "pattern": {"Regex": words}, "behavior": "Isolated", "invert": False}
    cuts = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, level]}}
    mark, text = {"SpecialToken": {"id": "s", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    marks = {"s": {"id": "s", "ids": [1], "tokens": ["s"]}}
    template = {"type": "TemplateProcessing", "single": [mark, text, mark], "pair": [text], "special_tokens": marks}
    plain = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": True, "special": False}
    added = [
        plain | {"id": 49152 + i, "content": each} for i, each in enumerate([" " * 300, "\u3000\u3000", "é\u00a0"])
    ]
    nfc = {"normalizer": {"type": "NFC"}}
    yield file | cuts | nfc
    yield (
        file
        | cuts
        | {
            "model": file["model"] | {"ignore_merges": True, "merges": file["model"]["merges"][:5000]},
            "post_processor": {"type": "Sequence", "processors": [level, template]},
        }
    )
    yield (
        file
        | nfc
        | {
            "added_tokens": file["added_tokens"] + added,
            "pre_tokenizer": level | {"use_regex": True, "add_prefix_space": True},
        }
    )


class Published(TrainingTest):
    program = "causal_lm"

    def tokenize(self, file, text):
        (self.folder / "tokenizer.json").write_text(json.dumps(file))
        (self.folder / "text").write_bytes(text.encode())
        return self.start("@/text --pretrained @ --tokenize")

    def test_token_ids_are_those_of_the_tokenizers_package(self):
        files = [
            json.loads((downloaded(n, "tokenizer.json") / "tokenizer.json").read_text()) for n in (SMOLLM2, GRANITE)
        ]
        text = mixed_text(1_000_000)
        for number, file in enumerate([*files, *other_pipelines(files[0])]):
            with self.subTest(number):
                expected = Tokenizer.from_str(json.dumps(file)).encode(text).ids
                got = list(map(int, self.output(self.tokenize(file, text)).split()))
                same = next((i for i, pair in enumerate(zip(got, expected, strict=False)) if pair[0] != pair[1]), 0)
                self.assertEqual((got[same : same + 9], len(got)), (expected[same : same + 9], len(expected)))

    def test_other_tokenizers_are_refused_by_name(self):
        file = json.loads((downloaded(SMOLLM2, "tokenizer.json") / "tokenizer.json").read_text())
        for change, cause in [
            ({"pre_tokenizer": {"type": "Metaspace"}}, "--tokens"),
            ({"normalizer": {"type": "Lowercase"}}, 'normalizer.type ("Lowercase")'),
            ({"model": file["model"] | {"type": "WordPiece"}}, "model.type"),
            ({"model": file["model"] | {"merges": ["no such"]}}, "nosuch"),
            ({"added_tokens": [file["added_tokens"][0] | {"lstrip": True}]}, "added_tokens.lstrip"),
        ]:
            self.refused(self.tokenize(file | change, "text"), cause)

    def test_smollm2_has_the_logits_and_answers_of_transformers(self):
        (self.folder / "model").symlink_to(downloaded(SMOLLM2, "*.json", "*.safetensors"))
        (self.folder / "text").write_text(EXPECTED["prompts"][6])
        prompts = "\n".join(EXPECTED["prompts"])
        for mesh in ("", "--model 2", "--model 3"):
            model = f"--pretrained @/model --dtype float {mesh}"
            self.output(self.start(f"@/text {model} --evaluate --logits @/logits.safetensors"))
            logits = read_tensors(self.folder / "logits.safetensors")["logits"][1]
            self.assertLess(distance(logits[:: EXPECTED["every"]], EXPECTED["logits"]), 1e-3)
            printed = self.output(self.start(f"{model} --generate --max-tokens 12 --batch 5", stdin=prompts))
            self.assertEqual(printed, "".join(answer + "\n" for answer in EXPECTED["answers"]))
