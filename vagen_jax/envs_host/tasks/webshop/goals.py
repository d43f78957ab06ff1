"""What a shopper is asked for, and WebShop's reward for what they buy."""

import math
import random
import re
from collections.abc import Collection
from typing import NamedTuple

from vagen_jax.envs_host.tasks.loading import import_extra
from vagen_jax.envs_host.tasks.webshop.catalogue import Product

_MAX_PRICE_LIMIT = 990
# WebShop takes a title's nouns, by a tagger. Where we do not know them, its words less these.
_NOT_NOUNS = {"a", "an", "and", "by", "for", "from", "in", "of", "on", "or", "the", "to", "with"}


class Goal(NamedTuple):
    """What one episode's shopper wants: an instruction, with its options and a price limit."""

    product: Product
    text: str
    attributes: tuple[str, ...]
    options: tuple[str, ...]
    price_limit: float


def draw_goal(product: Product, rng: random.Random) -> Goal:
    """Returns a random goal that `product` meets."""
    text, attributes, options = rng.choice(product.instructions)
    if options is None:
        chosen = {name: rng.choice(values) for name, values in sorted(product.options.items())}
        options = tuple(chosen.values())
        text += " with " * bool(chosen) + ", and ".join(map(": ".join, chosen.items()))
    # The dearer of two among the next four multiples of ten.
    limits = range(10 * (int(product.price // 10) + 1), _MAX_PRICE_LIMIT + 1, 10)[:4]
    if len(limits) < 2:
        return Goal(product, text, attributes, options, math.inf)
    limit = max(rng.sample(limits, 2))
    return Goal(product, f"{text}, for under ${limit}", attributes, options, limit)


def score(goal: Goal, bought: Product, options: Collection[str]) -> float:
    """Returns WebShop's reward, from 0 to 1, for buying a product with these options."""
    texts = [text.lower() for text in (bought.title, " ".join(bought.features), bought.description)]
    attributes = sum(
        fuzzy_match(wanted, bought.attributes) or any(wanted in text for text in texts)
        for wanted in goal.attributes
    )
    chosen = sum(fuzzy_match(wanted, options) for wanted in goal.options)
    met = attributes + chosen + (bought.price <= goal.price_limit)
    return _type_reward(goal.product, bought) * met / (len(goal.attributes) + len(goal.options) + 1)


def fuzzy_match(wanted: str, texts: Collection[str]) -> bool:
    """Returns whether any of `texts` is close to `wanted`, by WebShop's threshold."""
    fuzz, tidy = (import_extra("webshop", f"rapidfuzz.{name}") for name in ("fuzz", "utils"))
    ratios = (fuzz.token_set_ratio(wanted, text, processor=tidy.default_process) for text in texts)
    return any(round(ratio) > 85 for ratio in ratios)


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def _type_reward(wanted: Product, bought: Product) -> float:
    """Returns WebShop's factor, from 0 to 1, for how like the wanted product a purchase is."""
    nouns = set(wanted.nouns or words_of(wanted.title)) - _NOT_NOUNS
    shared = len(nouns.intersection(words_of(bought.title))) / len(nouns) if nouns else 0.2
    if shared < 0.1:
        return 0.1 if shared else 0.0
    is_same_shelf = len(set(wanted.categories) & set(bought.categories)) >= 2
    return 1.0 if wanted.kind == bought.kind or is_same_shelf or shared > 0.2 else 0.5
