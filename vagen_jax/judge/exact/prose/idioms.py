"""Evens out spelling, and takes out the words that look like a direction and are none."""

from vagen_jax.judge.exact.assertions import PLAYER, rewriter

COUNT = r"one|two|three|four|five|six|seven|eight|nine|ten|[1-9]\d?"
STEP = r"(?:step|cell|square|tile|space|block|unit|move|position|spot)s?"
WAY = r"(?:up|down|left|right|north|south|east|west)(?:wards?)?"
WAYS = (
    rf"(?:(?:(?:,|and|or|then|to|the|my|an?|by|once|twice|further|{COUNT}|{STEP}) ){{0,8}}"
    rf"{WAY}\b(?! of\b) ?)"
)
"""One leg of a move, such as "and then two steps to the left"."""

_SIDE = r"(?:top|bottom|upper|lower|left|right)"
_ORDINAL = r"first|second|third|fourth|fifth|sixth|last|\d+(?:st|nd|rd|th)"
_COMPASS = {"n": "north", "s": "south", "e": "east", "w": "west"}
_PLACE = r"(?:(?! and )[^.,;!?\n]){1,60}"

normalize_spelling = rewriter(
    (r"\.\.\.|,", " , "),
    (r"(?:[^\S\n]|[-_*`\"–—])+", " "),
    (r"\b(north|south|top|upper|bottom|lower|up|down)(?=east|west|left|right)", r"\1 "),
    (r"\b([ns])([ew])\b", lambda found: f"{_COMPASS[found[1]]} {_COMPASS[found[2]]}"),
    (
        r"\b(?:own|current|currently|very|exact|exactly|"
        r"precisely|hand|also|(?:right )?now|then(?= be))\b ?",
        "",
    ),
    # An object's looks and its symbol, as in "the yellow box (X)".
    (r"\bred (?:dot|ring|circle)\b", "target"),
    (r"\b(?:red|yellow|blue|green|brown|orange|dark|wooden|closest|nearby|remaining) ", ""),
    (r" \([a-z√]\)", ""),
    (r"\b(?:my|your|our) (?=player|agent|character|avatar|piece)", "the "),
    (r"\b(?:my|your|our) (?=(?:row|column|position|location) (?:is|will))", "the player's "),
    (r"\b(?:row|column) wise\b", ""),
    (r"\b(back|end|ends|ended|take|takes|wind|winds) up\b", r"\1"),
    (r"\b(?:line|lines|lined) up\b", "aligned"),
    (r"\b(?:all|that's) right\b|\bright (?=next|beside|where|here|there|on\b|in\b|at\b)", ""),
    (r"\bon top of\b|\batop\b", "on"),
    (r"\bon to\b", "onto"),
    (rf"\b(?:takes?|taking|makes?) (?=(?:a|{COUNT}) {STEP}\b)", "move "),
)
"""Returns lower-case text with one spelling for each word, and one space between words."""

remove_idioms = rewriter(
    (r"\b(is|are|be|am|sits|lies|'s) right (?=(?:above|below|under\w*|beneath) \w)", r"\1 due "),
    (
        r"\b((?:an?|the|one|another) (?!(?:far|upper|lower|top|bottom|\w+'s) )\w+) right "
        r"(?=(?:above|below|under\w*|beneath) (?:me|us|you|it|the)\b)",
        r"\1 due ",
    ),
    (r"\b(?:turns|actions|attempts) left\b|\bleft (?=to (?:push|move|place|go)\b)", ""),
    (rf"\b(?:have|has|with) (?:\w+ ){{1,2}}(?:moves?|steps) left\b(?! of| and {COUNT})", ""),
    (r"\bthe right (?=move|way|path|choice|action|track)", "the "),
    (rf"\b(?:zero|0) (?:{STEP}|rows?) (?:up|down|above|below|north|south)\b", "same row"),
    (rf"\b(?:zero|0) (?:{STEP}|columns?) (?:to the )?(?:left|right|east|west)\b", "same column"),
    (rf"\b({COUNT}) move(s?)\b", r"\1 step\2"),
    # Two places for two objects, and one place for both.
    (
        rf"\b(\w+) and ((?:the|an?) \w+) (?:are|lie|will be) ({_PLACE}) and ({_PLACE})"
        r"(?:, )?respectively",
        r"\1 is \3 ; \2 is \4",
    ),
    (r"\b(?:so|as) (?:is|will be) ((?:the|an?) \w+)(?= ?(?:[.,;!\n]|$))", r"\1 is beyond it"),
    (rf"\bbetween (?:me|us|you|the (?:{PLAYER})) and (?=the )", "beyond "),
    # A place on the board, as opposed to one seen from the player.
    (rf"\b(?:at|in|on) the (?:{_SIDE} ){{1,2}}(?:\w+ )?of the (?:grid|board|room|map)\b", ""),
    (rf"\b(?:against|along|by|near) (?:the|a) (?:{_SIDE} )?wall\b", ""),
    (rf"\b(?:{_SIDE} ){{2}}corner\b(?! (?:of|from|relative)\b)", ""),
    (
        rf"\b(?:\w+most|{_ORDINAL}|the top|the bottom) (?:row|column)\b"
        rf"(?! {_SIDE}| above| below| to| relative)",
        "",
    ),
    (
        rf"\b((?:{PLAYER})(?: is| am| are|'m|'re)) (?:at|in) the (?:{_SIDE} ?){{1,2}}"
        r"(?=[,;.]|and (?:the|an?|there)\b)",
        r"\1 ",
    ),
    # A move, as opposed to a place.
    (rf"\b(?:push|shov|slid|pull|mov)\w* (?:the |a )?(?:box|crate|it) {WAYS}+", ", "),
    (
        r"\b(?:push\w*|mov(?:e|es|ed|ing)|go(?:es|ing)?|walk\w*|stepping|head(?:s|ing)?|"
        r"sli[dp]\w*|(?:(?<=\bi )|(?<=will )|(?<='ll )|(?<=player )|(?<=agent ))steps?) "
        rf"(?>{WAYS}+)(?!to (?:reach|get|find))",
        ", ",
    ),
)
"""Returns normalised text in which every word of direction places something."""
