"""The tokens between one reply and the next, built on the device."""

from enum import IntEnum

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from vagen_jax.envs_jax.game import Game, State
from vagen_jax.envs_jax.template import alternatives
from vagen_jax.rollout.dialogue import Dialogue
from vagen_jax.rollout.text import chat, prompts
from vagen_jax.rollout.text.token_template import Tokens, TokenTemplate, flat_picks


class PrecededBy(IntEnum):
    """What comes before an observation."""

    SYSTEM_PROMPT = 0
    FINISHED_REPLY = 1
    CUT_OFF_REPLY = 2  # The template then supplies the stop token.
    SUMMARY = 3


class Observations:
    """Fills a game's observation, with the chat template's markup around it, from a state."""

    def __init__(self, env: Game, dialogue: Dialogue) -> None:
        self.vocabulary = vocabulary = dialogue.vocabulary
        self.markup = markup = dialogue.markup
        self._env, self.frame, self._turns = env, dialogue.frame_parts, dialogue.config.max_turns
        _, spaces = chat.split_trailing_spaces(markup.system_to_user)
        prefix = tuple(markup.head(dialogue.system_prompt))
        self.prefix = np.array(chat.encode(vocabulary, prefix))
        self.leads = (spaces,), markup.assistant_to_user[1:], markup.assistant_to_user, ("\n",)

        caption = jax.eval_shape(env.caption, env.blank_state)
        heading, *parts = prompts.observation(caption, self._turns, 0, False).template
        # The first word goes with each lead, since it merges with a space that ends one.
        pieces: list[list[chat.PromptParts]] = [[(*lead, str(heading)) for lead in self.leads]]
        pieces += [[(text,) for text in texts] for texts in alternatives(parts)]
        reminder = prompts.after_observation(env, dialogue.config.prompt)
        if self.frame and markup.trims_beside_images:
            pieces[-1] = [(str(text).rstrip(),) for (text,) in pieces[-1]]
            reminder = reminder.lstrip()
        if self.frame:
            pieces.append([(*self.frame, reminder, *markup.user_to_assistant)])
        else:  # A board's last symbol merges with a line end after it, so they share a piece.
            pieces[-1] = [(*passage, reminder) for passage in pieces[-1]]
            pieces.append([markup.user_to_assistant])
        self._template = TokenTemplate(vocabulary, pieces)
        self._template.check_joins(prefix, [PrecededBy.SYSTEM_PROMPT])
        self._template.check_joins((vocabulary.stop_id,), [PrecededBy.FINISHED_REPLY])
        self.width = self._template.width
        self.first_width = self._template.width_after([PrecededBy.SYSTEM_PROMPT, 1, False])

    def __call__(
        self, state: State, turn: Int[Array, ""], lead: Int[Array, ""], idled: Bool[Array, ""]
    ) -> Tokens:
        """Returns the tokens before a turn. `idled` says that the last reply ran no action."""
        _, *chosen = prompts.observation(self._env.caption(state), self._turns, turn, idled).picks()
        return self._template.fill(flat_picks([lead, *chosen, 0]))
