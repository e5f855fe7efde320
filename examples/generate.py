"""Continues a text with a decoder, whose keys and values stay in place between tokens.

    pip install 'tokenizers>=1'
    python examples/generate.py model.onnx tokenizer.json "Once upon a time"

The model is a causal language model with a cache, as `optimum-cli export onnx` writes it.
"""

import argparse
from collections.abc import Iterator

import luffer
import numpy as np
from tokenizers import Tokenizer


def generate(session: luffer.Session, prompt: list[int], count: int) -> Iterator[int]:
    """The likeliest token, again and again."""
    state = session.state({"present.*": "past_key_values.*"})
    tokens, total = prompt, len(prompt)
    for _ in range(count):
        inputs = {
            "input_ids": np.array([tokens]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(total - len(tokens), total)[None],
        }
        logits = state.run({port.name: inputs[port.name] for port in state.inputs})["logits"]
        tokens, total = [int(logits[0, -1].argmax())], total + 1
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "tokenizer", "prompt"):
        parser.add_argument(name)
    parser.add_argument("--tokens", type=int, default=64, help="how many to generate")
    options = parser.parse_args()
    tokenizer = Tokenizer.from_file(options.tokenizer).compile()
    tokens = generate(luffer.Session(options.model), tokenizer.encode(options.prompt).ids, options.tokens)
    print(options.prompt + tokenizer.decode(list(tokens)))


if __name__ == "__main__":
    main()
