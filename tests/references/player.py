"""transformers plays an exported model: its own processor, `generate`, and no grammar."""

import re

import jax
import numpy as np
import torch
import transformers
from PIL import Image

from tests.references import folders
from vagen_jax.envs_jax import build
from vagen_jax.envs_jax.levels.batches import distinct_levels

BATCH = 32


def play(folder, config, system_prompt):
    """Whether each validation level was won, and whether each reply was well formed."""
    model = folders.load_model(folder, dtype="float32")
    processor = transformers.AutoProcessor.from_pretrained(folder, padding_side="left")
    env, count = build(config.env), config.val.episodes
    move = f"(?:{'|'.join(env.action_names)})"
    well_formed = re.compile(rf"\s*<answer>({move}(?:,{move})*)</answer>\s*")
    step = jax.jit(lambda s, a: env.step_env(jax.random.key(0), s, a, env.default_params)[1])

    levels = distinct_levels(env, "val", count)
    states = [jax.tree.map(lambda leaf, n=n: leaf[n], levels) for n in range(count)]
    chats = [[message("system", system_prompt)] for _ in states]
    idled, formed = [False] * count, []
    for turn in range(config.rollout.max_turns):
        playing = [n for n, state in enumerate(states) if not env.is_terminated(state)]
        for n in playing:
            frame = Image.fromarray(np.asarray(env.draw(states[n])))
            chats[n].append(message("user", f"Turn {turn + 1}{' again' * idled[n]}:\n", frame))
        replies = generate(model, processor, [chats[n] for n in playing], config.rollout)
        for n, reply in zip(playing, replies, strict=True):
            chats[n].append(message("assistant", reply.strip()))
            found = well_formed.fullmatch(reply)
            formed.append(bool(found))
            idled[n] = not found
            for name in found[1].split(",")[: config.env.max_actions_per_step] if found else ():
                states[n] = step(states[n], env.action_names.index(name))
    return np.array([bool(env.is_won(state)) for state in states]), np.array(formed)


def message(role, text, *images):
    parts = [{"type": "text", "text": text}, *({"type": "image", "image": i} for i in images)]
    return {"role": role, "content": parts}


def generate(model, processor, chats, rollout):
    for first in range(0, len(chats), BATCH):
        batch = chats[first : first + BATCH]
        inputs = processor(
            text=processor.apply_chat_template(batch, add_generation_prompt=True),
            images=list(map(folders.images_in, batch)),
            padding=True,
            return_tensors="pt",
        )
        with torch.no_grad():
            ids = model.generate(**inputs, max_new_tokens=rollout.max_reply_tokens, do_sample=False)
        yield from processor.batch_decode(
            ids[:, inputs.input_ids.shape[1] :], skip_special_tokens=True
        )
