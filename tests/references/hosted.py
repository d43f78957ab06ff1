"""What a host episode's replies follow, by the tokenizer's own chat template and from its texts."""

import itertools

from vagen_jax.rollout.text import prompts

_REPLY = "\ue001"


def conversation(job, episode, system, users, replies=()):
    """Ids and frames. `users` are lists of views or texts, and `replies` are ids."""
    tokenizer, frames = job.model.tokenizer, []

    def content(items):
        parts = []
        for item in items:
            text, places = (item, ()) if isinstance(item, str) else item[:2]
            frames.extend(episode.frames[place] for place in places)
            for place, piece in enumerate(text.split("<image>")):
                parts += [{"type": "image"}] * (place > 0) + [{"type": "text", "text": piece}]
        return parts

    messages = [{"role": "system", "content": content([system])}]
    for user in users:
        messages += [
            {"role": "user", "content": content(user)},
            {"role": "assistant", "content": _REPLY},
        ]
    text = tokenizer.apply_chat_template(messages[:-1], tokenize=False, add_generation_prompt=True)
    text = text.replace("<|image_pad|>", "<|image_pad|>" * job.dialogue.frame_tokens)
    stop, ids = job.dialogue.vocabulary.stop_id, []
    for piece, reply in itertools.zip_longest(text.split(_REPLY), replies, fillvalue=[]):
        ids += tokenizer.encode(piece) + [id_ for id_ in reply if id_ != stop]
    return ids, frames


def replies_in_context(job, episode):
    harness, said = job.config.harness, [turn.exchange.said for turn in episode.turns]
    for turn, ids in enumerate(said):
        first = 0 if harness.name == "concat" else max(turn - harness.window, 0)
        users = [[view] for view in episode.views[first : turn + 1]]
        yield *conversation(job, episode, episode.system, users, said[first:turn]), ids


def transitions(job, episode, is_inverse):
    """EnvRL's examples, for episodes whose actions are their whole replies."""
    vocabulary, views = job.dialogue.vocabulary, episode.views
    actions = [turn.text.strip() for turn in episode.turns]
    for turn, action in enumerate(actions[:-1] if episode.failure else actions):
        asked = [prompts.ACTION_QUESTION if is_inverse else prompts.NEXT_OBSERVATION_QUESTION]
        for past in range(max(turn - job.config.envrl.history, 0), turn + 1):
            asked += ["Observation:\n", views[past], "\n", f"Action: {actions[past]}\n"]
        answer = f"<observation>{views[turn + 1].text.replace('<image>', '')}</observation>"
        if is_inverse:
            asked[-1:], answer = (
                ["Observation:\n", views[turn + 1], "\n"],
                f"<action>{action}</action>",
            )
        ids = [*vocabulary.encode(answer), vocabulary.stop_id]
        yield *conversation(job, episode, prompts.TRANSITION_ROLE, [asked]), ids
