"""Takes out of a text what it does not assert: questions, conditions, wishes, doubts and the past.

Every reader of English starts here, so "I want to be on the goal" places nothing in any game.
"""

import re
from collections.abc import Callable

NOT = r"not|\w+n't|cannot|never|neither|nor|no longer"
PLAYER = r"player|agent|character|avatar|hero|piece|robot|elf|i|you|we"
WISH = (
    r"(?:needs?|wants?|tr(?:y|ies|ying)|plan(?:s|ning)?|aims?|hopes?|intends?|like|about|"
    r"(?:aim|plan|task|objective) is) to"
)
MODAL = r"(?:ha(?:ve|s)|ought|able) to|must|should|can|could|may|might|would|let's"
NONE_OF = (
    rf"\b(?:{NOT}|no|none of|without) "
    r"(?:(?:see|find|have|spot|be|any|an?|the|other|more|single|visible) ){0,4}"
)
"""Before an object's name, this says that there is no such object."""

_NEW_CLAUSE = r"but|so|because|since|while|whereas|now|as the|and (?:the|an?|there|it|i)"
# Brackets and the commas of a point or of a list of moves do not end a clause.
_CHARACTER = (
    r"\([^()\n]{0,60}\)|\[[^\[\]\n]{0,60}\]|\.\d|[^,;.!?\n]"
    r"|,(?= ?(?:[-+]?\d|[xyz] ?[=:]|(?:which|up|down|left|right)\b"
    r"|(?:(?:and|then) ){1,2}+(?!(?:the|an?|there|it|i|you|we)\b)))"
)
_MOVE = r"go|move|walk|step|head|stand|get(?! to (?!the (?:left|right|top|bottom)\b))"
_ACTS = rf"{_MOVE}|am|is|are|were|will|can|do|get|push|reach|land|fall|enter|sli[dp]|arrive"
_ROUTE = r"[^.;!?\n]{0,80} to (?:reach|get to|find)\b"  # It says where something is.


def _rest_of_clause(*ends: str) -> str:
    """Returns a pattern for the rest of a clause, which also ends at any of `ends`."""
    return rf"(?:(?!\b(?:{'|'.join((_NEW_CLAUSE, *ends))})\b)(?:{_CHARACTER}))*+"


def rewriter(*rules: tuple[str, str | Callable[[re.Match[str]], str]]) -> Callable[[str], str]:
    """Returns a function that applies these regular-expression substitutions, in order."""
    compiled = [(re.compile(pattern), replacement) for pattern, replacement in rules]

    def rewrite(text: str) -> str:
        for pattern, replacement in compiled:
            text = pattern.sub(replacement, text)
        return text

    return rewrite


_drop_unasserted = rewriter(
    (r"’", "'"),
    (r"[^\S\n]+", " "),
    (r"\b(?:(?:any|every)(?:where|thing) (?:but|except)|far from being)\b", "not"),
    (
        r"(?:^|(?<=[.!?\n])) ?(?:is|are|am|will|can|could|do|does|did|should|would|has|have)\b"
        r"(?:[^.!?\n]|\.\d){0,200}+\?",
        " ",
    ),
    (r"\b(?:my|our|your|the) goal is to (?=push|get|move|reach|find|avoid|go)", "i want to "),
    (
        r"(?:(?:\bnot|n't) (?:think|believe|true|the case|sure|certain)|\b(?:i doubt|i hope|"
        r"i wish|no way|no chance|(?:false|wrong|untrue|unlikely|impossible) that))\b"
        + _rest_of_clause(),
        " ,",
    ),
    # The "if" stays, to mark what follows as a forecast. "If I look left" is no condition.
    (
        r"\b(?:if|unless|until|whether|suppose|when)\b"
        rf"(?! (?:the )?(?:{PLAYER}) (?!{_ACTS}))(?: (?:the )?\w+)?"
        + _rest_of_clause(r"(?:i|you|we|the \w+)(?:'ll| will)"),
        "if ,",
    ),
    (
        rf"\b(?:(?:{WISH}) (?:be|stay|end up)|(?:wants?|needs?) (?:the|an?|it|\w+ to be)"
        rf"|(?:{WISH}|{MODAL}) (?:first |then )?(?:{_MOVE})(?!{_ROUTE}))\b{_rest_of_clause()}",
        ",",
    ),
    # A whole text in the past tense tells how things stand. Only a contrast outdates a clause.
    (
        r"\b(?:used to be|(?:was|were|had been)\b(?! (?:pushed|moved|placed|reached))"
        r"(?=[^\n]{0,120}?\b(?:now|will|before|earlier|previously|ago|no longer|anymore)\b))"
        + _rest_of_clause("is|are|am|will"),
        ",",
    ),
)
_BEFORE_PRONOUN = re.compile(
    r"[.!\n][ \n]{0,4}(?=(?:it|they)\b(?![^.!?\n]{0,80} that (?:i|you|we)\b))"
)


def asserted(text: str) -> str:
    """Returns the text in lower case, with only the clauses that say how things are or will be."""
    return _drop_unasserted(text.lower())


def join_pronoun_sentences(text: str) -> str:
    """Joins a sentence that begins with "it" or "they" to the one that it continues."""
    return _BEFORE_PRONOUN.sub(" , ", text)
