"""The tokens between one reply and the next, built on the device."""

import math
from collections.abc import Sequence
from enum import IntEnum

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from vagen_jax.envs_jax.grid import GridEnv, State
from vagen_jax.models.spec import ModelSpec
from vagen_jax.rollout import chat, prompts
from vagen_jax.rollout.token_template import Tokens, TokenTemplate
from vagen_jax.rollout.vocabulary import Vocabulary


class Lead(IntEnum):
    """What comes before an observation."""

    SYSTEM_PROMPT = 0
    FINISHED_REPLY = 1
    CUT_OFF_REPLY = 2  # The template then supplies the stop token.
    SUMMARY = 3


class Observations:
    def __init__(
        self,
        env: GridEnv,
        model: ModelSpec,
        vocabulary: Vocabulary,
        system_prompt: str,
        frame_grids: Sequence[tuple[int, int]],
        max_turns: int,
    ) -> None:
        self.vocabulary, self.segments = vocabulary, chat.cut_template(model, vocabulary)
        self._env, segments = env, self.segments
        to_user, spaces = chat.split_trailing_spaces(segments.system_to_user)
        prefix = (*segments.before_system, system_prompt, *to_user)
        self.prefix = np.array(chat.encode(vocabulary, prefix))
        self.leads = (spaces,), segments.assistant_to_user[1:], segments.assistant_to_user, ("\n",)
        counts = list(map(math.prod, frame_grids))
        self.frame = chat.expand_images(model, vocabulary, segments.image * len(counts), counts)

        heading, *self._parts = prompts.observation_template(env, max_turns)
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
