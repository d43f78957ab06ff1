"""What a host episode's replies follow, by the tokenizer's own chat template and from its texts."""

import itertools

_ROLE = "You study how an environment responds to an agent."
_NEXT = "Write what is observed after the last action.\n"
_ACTION = "Name the action that led to the last observation.\n"
_REPLY = "\ue001"


def conversation(collector, episode, system, users, replies=()):
    """Ids and frames. `users` are lists of views or texts, and `replies` are ids."""
    tokenizer, frames = collector.model.spec.tokenizer, []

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
    text = text.replace("<|image_pad|>", "<|image_pad|>" * collector.dialogue.frame_tokens)
    stop, ids = collector.dialogue.vocabulary.stop_id, []
    for piece, reply in itertools.zip_longest(text.split(_REPLY), replies, fillvalue=[]):
        ids += tokenizer.encode(piece) + [id_ for id_ in reply if id_ != stop]
    return ids, frames


def replies_in_context(collector, episode):
    harness, said = collector.config.harness, [turn.exchange.said for turn in episode.turns]
    for turn, ids in enumerate(said):
        first = 0 if harness.name == "concat" else max(turn - harness.window, 0)
        users = [[view] for view in episode.views[first : turn + 1]]
        yield *conversation(collector, episode, episode.system, users, said[first:turn]), ids


def transitions(collector, episode, is_inverse):
    """EnvRL's examples, for episodes whose actions are their whole replies."""
    vocabulary, views = collector.dialogue.vocabulary, episode.views
    actions = [vocabulary.text_of(turn.exchange.said).strip() for turn in episode.turns]
    for turn, action in enumerate(actions[:-1] if episode.failure else actions):
        asked = [_ACTION if is_inverse else _NEXT]
        for past in range(max(turn - collector.config.envrl.history, 0), turn + 1):
            asked += ["Observation:\n", views[past], "\n", f"Action: {actions[past]}\n"]
        answer = f"<observation>{views[turn + 1].text.replace('<image>', '')}</observation>"
        if is_inverse:
            asked[-1:], answer = (
                ["Observation:\n", views[turn + 1], "\n"],
                f"<action>{action}</action>",
            )
        ids = [*vocabulary.encode(answer), vocabulary.stop_id]
        yield *conversation(collector, episode, _ROLE, [asked]), ids
