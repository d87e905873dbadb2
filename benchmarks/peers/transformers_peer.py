"""Times a Hugging Face causal language model as `causal_lm --benchmark --lora 16` does, and prints the rates as JSON.

Usage: transformers_peer.py FOLDER DTYPE REPEATS
"""

import json
import os
import sys
import threading
import timeit
from collections.abc import Callable

import peft
import torch
from common import RANKS
from transformers import AutoModelForCausalLM

PROMPT, DECODED = 512, 32
LONG_SECONDS = 120  # beside which warming up is nothing, so the work is not repeated
MOST_SECONDS = 180  # without bfloat16 instructions, a training step in that type takes far longer
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]


def main(folder: str, dtype: str, repeats: int) -> None:
    def rate(tokens: int, work: Callable[[], object]) -> float:
        times = [timeit.timeit(work, number=1)]
        if times[0] < LONG_SECONDS:
            times += timeit.repeat(work, number=1, repeat=repeats - 1)
        return tokens / min(times)

    torch.set_num_threads(RANKS)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
    ids = torch.randint(model.config.vocab_size, (1, PROMPT))
    with torch.inference_mode():
        cache = model(ids, logits_to_keep=1).past_key_values
        prefill = rate(PROMPT, lambda: model(ids, logits_to_keep=1))
        decode = rate(DECODED, lambda: [model(token, past_key_values=cache) for token in ids[:, :DECODED].split(1, 1)])
    tuned = peft.get_peft_model(model, peft.LoraConfig(r=16, target_modules=ATTENTION))
    adam = torch.optim.AdamW(weight for weight in tuned.parameters() if weight.requires_grad)

    def step() -> None:
        adam.zero_grad()
        tuned(ids, labels=ids).loss.backward()
        adam.step()

    def report(lora: dict[str, float]) -> None:
        print(json.dumps({"prefill": prefill, "decode": decode} | lora), flush=True)
        os._exit(0)

    deadline = threading.Timer(MOST_SECONDS, report, [{"lora, at most": PROMPT / MOST_SECONDS}])
    deadline.start()
    step()
    deadline.cancel()
    report({"lora": rate(PROMPT, step)})


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
