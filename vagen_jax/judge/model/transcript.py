"""A judge's conversation as tokens, inside its model's own chat template."""

from vagen_jax.judge.model.questions import Case, Question
from vagen_jax.models.loading.spec import ModelSpec
from vagen_jax.rollout.text import chat
from vagen_jax.rollout.text.vocabulary import Vocabulary


class Transcript:
    """The token ids of a judge's chat: a shared `prefix`, then a request and its answer.

    The prefix holds the instruction and the few-shot examples.
    """

    def __init__(self, model: ModelSpec, question: Question) -> None:
        self.question = question
        self.vocabulary = Vocabulary(model.tokenizer, model.config.decoder.vocab_size)
        segments = chat.split_chat_template(model, self.vocabulary)
        self.indent, self._to_answer = segments.reply_indent, segments.user_to_assistant
        self._to_request, self._spaces = chat.split_trailing_spaces(segments.assistant_to_user)

        passage = [*segments.before_system, question.instruction, *segments.system_to_user]
        for request, answer in question.worked_examples():
            passage += [request, *segments.user_to_earlier_reply]
            passage += [answer, *segments.assistant_to_user]
        self.prefix = chat.encode(self.vocabulary, chat.split_trailing_spaces(tuple(passage))[0])

    def request(self, case: Case) -> list[int]:
        """Returns the ids that follow the prefix, up to where the answer begins."""
        text = self._spaces + self.question.request(case)
        return chat.encode(self.vocabulary, [text, *self._to_answer])

    def answer(self, text: str) -> list[int]:
        """Returns the ids of an answer, with its stop token."""
        return [*self.vocabulary.encode(self.indent + text), self.vocabulary.stop_id]

    def before_next_request(self) -> list[int]:
        """Returns the template's ids between an answer's stop token and another request."""
        return chat.encode(self.vocabulary, self._to_request[1:])
