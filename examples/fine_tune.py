"""Teaches a sentence encoder a few pairs of its own, by training its last layer.

    pip install 'tokenizers>=1'
    python examples/fine_tune.py model.onnx tokenizer.json tuned.safetensors

The model is all-MiniLM-L6-v2, as Xenova/all-MiniLM-L6-v2 on Hugging Face has it. Its other layers stay prepared.
"""

import argparse
from typing import Any

import luffer
import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

# Sailors' words, and what they mean.
PAIRS = [
    ("luff", "steer closer to the wind"),
    ("sheet", "a rope that controls a sail"),
    ("head", "the toilet on a boat"),
    ("painter", "a line that ties up a dinghy"),
    ("beat", "zigzag upwind"),
    ("reef", "make a sail smaller"),
]


def tokenize(tokenizer: Tokenizer, texts: list[str]) -> dict[str, NDArray[Any]]:
    rows = [tokenizer.encode(text).ids for text in texts]
    rows = [[token for token in row if token] for row in rows]
    ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
    return {"input_ids": ids, "attention_mask": (ids != 0).astype(np.int64), "token_type_ids": np.zeros_like(ids)}


def matching_loss(states: NDArray[Any], mask: NDArray[Any]) -> tuple[float, NDArray[Any]]:
    """The cross-entropy of picking each word's meaning by its mean state, and its gradient."""
    shares = (mask / mask.sum(1, keepdims=True))[..., None]
    words, meanings = np.split((states * shares).sum(1), 2)
    scores = np.exp(0.25 * words @ meanings.T)
    chances = scores / scores.sum(1, keepdims=True)
    slopes = 0.25 * (chances - np.eye(len(words))) / len(words)
    gradient = np.concatenate([slopes @ meanings, slopes.T @ words])[:, None] * shares
    return -np.log(chances.diagonal()).mean(), gradient.astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "tokenizer", "checkpoint"):
        parser.add_argument(name)
    options = parser.parse_args()
    inputs = tokenize(
        Tokenizer.from_file(options.tokenizer).compile(), [pair[side] for side in (0, 1) for pair in PAIRS]
    )

    # With the `product` loss, the target is the gradient of a loss of our own.
    output = "last_hidden_state"
    session = luffer.Session(
        options.model, gradient_of=output, wrt=["*layer.5*"], loss="product", optimizer="adam", learning_rate=3e-4
    )
    for step in range(31):
        unread = {"target": np.zeros((*inputs["input_ids"].shape, 384), np.float32)}
        loss, gradient = matching_loss(session.run(inputs | unread, [output])[output], inputs["attention_mask"])
        session.run(inputs | {"target": gradient})
        if step % 10 == 0:
            print(f"step {step:2}: loss {loss:.4f}")
    session.save(options.checkpoint)


if __name__ == "__main__":
    main()
