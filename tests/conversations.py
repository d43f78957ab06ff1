"""Chat messages in transformers' form."""

import numpy as np
from PIL import Image

SIZES = [(84, 168), (150, 61), (20, 31), (333, 190), (84, 168)]


def pictures(count):
    """Not square. One needs no resizing, one is too small and one too large."""
    generator = np.random.default_rng(0)
    return [
        Image.fromarray(generator.integers(256, size=(*size, 3), dtype=np.uint8))
        for size in SIZES[:count]
    ]


def with_images(images):
    def text(words):
        return {"type": "text", "text": words}

    messages = [{"role": "system", "content": [text("Play well, at  42 a day.")]}]
    for index, image in enumerate([*images, None]):
        parts = [text("Look:\n")] + [{"type": "image", "image": image}] * (image is not None)
        messages += [
            {"role": "user", "content": parts[:: 1 if index % 2 else -1]},
            {"role": "assistant", "content": [text("<answer>up,left</answer>")]},
        ]
    return messages


TEXT_ONLY = [
    {"role": "system", "content": "Play well, at  42 a day."},
    {"role": "user", "content": " Turn 1:\n # P √\n"},
    {"role": "assistant", "content": "<think>up is free</think>\n<answer>up</answer>"},
    {"role": "user", "content": "Turn 2: is a < b? a <"},
    {"role": "assistant", "content": "<think>so is left</think><answer>left</answer>"},
]
