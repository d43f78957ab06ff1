"""Trains nano on Sokoban, takes one more step by hand, exports it and chats with it.

python examples/train_and_export.py [key=value ...]
"""

import sys

from vagen_jax import Trainer, load_config, load_policy

config = load_config("sokoban", "train.steps=100", *sys.argv[1:], preset="cpu")
trainer = Trainer(config, run_dir="runs/first", callbacks=[print])
trainer.fit()

batch = trainer.rollout()
batch = trainer.score(batch)
batch = trainer.advantages(batch)
metrics = trainer.update(batch)
turn = batch[0].turns[0]
print(f"loss {metrics['train/loss']:.3f}; a reply that earned {turn.reward:.2f}: {turn.reply!r}")

print("success:", trainer.evaluate()["success_rate"])
trainer.export("models/first")
board = [{"type": "text", "text": "Turn 1:\n"}, {"type": "image", "image": turn.images[0]}]
messages = [
    {"role": "system", "content": batch[0].system_prompt},
    {"role": "user", "content": board},
]
print("the export says:", repr(load_policy("models/first").generate(messages, max_new_tokens=26)))
