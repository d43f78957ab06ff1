"""The tokens between one reply and the next, built on the device."""

from enum import IntEnum

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from vagen_jax.envs_jax.grid import GridEnv, State
from vagen_jax.rollout import chat, prompts
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.token_template import Tokens, TokenTemplate


class Lead(IntEnum):
    """What comes before an observation."""

    SYSTEM_PROMPT = 0
    FINISHED_REPLY = 1
    CUT_OFF_REPLY = 2  # The template then supplies the stop token.
    SUMMARY = 3


class Observations:
    def __init__(self, env: GridEnv, dialogue: Dialogue) -> None:
        self.vocabulary, self.segments = vocabulary, segments = (
            dialogue.vocabulary,
            dialogue.segments,
        )
        self._env, self.frame = env, dialogue.frame_passage
        to_user, spaces = chat.split_trailing_spaces(segments.system_to_user)
        prefix = (*segments.before_system, dialogue.system_prompt, *to_user)
        self.prefix = np.array(chat.encode(vocabulary, prefix))
        self.leads = (spaces,), segments.assistant_to_user[1:], segments.assistant_to_user, ("\n",)

        heading, *self._parts = prompts.observation_template(env, dialogue.config.max_turns)
        # The first word goes with each lead, since it merges with a space that ends one.
        pieces: list[list[chat.Passage]] = [[(*lead, str(heading)) for lead in self.leads]]
        for part in self._parts:
            alternatives = [(part,)] if isinstance(part, str) else part.alternatives()
            pieces += [[(text,) for text in texts] for texts in alternatives]
        pieces.append([self.frame + segments.user_to_assistant])
        self._template = TokenTemplate(vocabulary, pieces)
        self._template.check_joins(prefix, [Lead.SYSTEM_PROMPT])
        self._template.check_joins((vocabulary.stop_id,), [Lead.FINISHED_REPLY])
        self.width = self._template.width
        self.first_width = self._template.width_after([Lead.SYSTEM_PROMPT, 1, False])

    def __call__(
        self, state: State, turn: Int[Array, ""], lead: Int[Array, ""], idled: Bool[Array, ""]
    ) -> Tokens:
        slots = iter([turn + 1, idled, self._env.tiles(state)])
        picks = [0 if isinstance(part, str) else next(slots) for part in self._parts]
        flat = [jnp.ravel(pick).astype(jnp.int32) for pick in (lead, *picks, 0)]
        return self._template.fill(jnp.concatenate(flat))
