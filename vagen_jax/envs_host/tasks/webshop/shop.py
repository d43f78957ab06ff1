"""The shop's web site: its search engine, and its pages."""

import logging
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from vagen_jax.envs_host.tasks.loading import import_extra, split_of
from vagen_jax.envs_host.tasks.webshop.catalogue import Product, read_catalogue
from vagen_jax.envs_host.tasks.webshop.generator import generate_catalogue
from vagen_jax.envs_host.tasks.webshop.goals import words_of

HITS = 50
BUY, NEXT, PREVIOUS, HOME = "buy now", "next >", "< prev", "back to search"
_DETAILS = ("description", "features", "reviews")


class Shop:
    """A catalogue with its BM25 index. `targets` has the products that each split asks for."""

    def __init__(self, products: Sequence[Product]) -> None:
        self._products, self._index = products, import_extra("webshop", "bm25s").BM25()
        logging.getLogger("bm25s").setLevel(logging.WARNING)  # Its import turns on debugging.
        self._index.index(list(map(_searchable, products)), show_progress=False)
        # By product, since two instructions for one product have the same answer.
        self.targets: dict[str, list[Product]] = {"train": [], "val": []}
        for product in filter(lambda each: each.instructions, products):
            self.targets[split_of(product.id)].append(product)

    def search(self, query: str) -> tuple[Product, ...]:
        """Returns up to `HITS` products, the best match first."""
        if not (ids := self._index.get_tokens_ids(words_of(query))):
            return ()
        scores = self._index.get_scores_from_ids(ids)
        found = np.flatnonzero(scores > 0)
        best = found[np.argsort(-scores[found], kind="stable")[:HITS]]
        return tuple(self._products[place] for place in best)


@cached(LRUCache(maxsize=4), condition=threading.Condition())
def open_shop(data: str | None, products: int, use_small: bool, human_goals: bool) -> Shop:
    """Returns the shop for these config keys, which all episodes' threads share."""
    if data is None:
        return Shop(generate_catalogue(products))
    return Shop(read_catalogue(Path(data).expanduser(), use_small, human_goals))


class Page(NamedTuple):
    """The page that a shopper is on. `Page()` is the search page, and each field leads deeper."""

    hits: tuple[Product, ...] | None = None
    first: int = 0  # Among the hits.
    product: Product | None = None
    chosen: tuple[tuple[str, str], ...] = ()  # Options, by name.
    detail: str | None = None
    is_bought: bool = False

    def buttons(self, page_size: int) -> "dict[str, Page]":
        """Returns the page that each button leads to, by its label."""
        if self.hits is None or self.is_bought:
            return {}
        buttons = {HOME: Page()}
        if self.detail is not None:
            return buttons | {PREVIOUS: self._replace(detail=None)}
        if self.product is not None:
            for name, values in self.product.options.items():
                for value in values:
                    chosen = tuple(sorted((dict(self.chosen) | {name: value}).items()))
                    buttons.setdefault(value, self._replace(chosen=chosen))
            buttons |= {PREVIOUS: Page(self.hits, self.first)}
            buttons |= {detail: self._replace(detail=detail) for detail in _DETAILS}
            return buttons | {BUY: self._replace(is_bought=True)}
        for label, first in ((PREVIOUS, self.first - page_size), (NEXT, self.first + page_size)):
            if 0 <= first < len(self.hits):
                buttons[label] = Page(self.hits, first)
        return buttons | {each.id: self._replace(product=each) for each in self._listed(page_size)}

    def text(self, page_size: int) -> str:
        """Returns what the page shows, in WebShop's `[SEP]` notation."""
        if self.hits is None:
            return "Search"
        if self.is_bought:
            return "Thank you."
        if (product := self.product) is None:
            parts = [f"Page {self.first // page_size + 1}, of {len(self.hits)} results"]
            for each in self._listed(page_size):
                parts += [each.id, each.title, f"${each.price:.2f}"]
        elif self.detail is None:
            parts = [product.title, f"${product.price:.2f}"]
            parts += [f"{name}: {', '.join(values)}" for name, values in product.options.items()]
            parts += [f"chosen {name}: {value}" for name, value in self.chosen]
        else:
            shown = {"description": [product.description], "features": product.features}
            parts = list(filter(None, shown.get(self.detail, ()))) or [f"No {self.detail}."]
        return " [SEP] ".join(parts)

    def _listed(self, page_size: int) -> tuple[Product, ...]:
        return (self.hits or ())[self.first : self.first + page_size]


def _searchable(product: Product) -> list[str]:
    options = (value for values in product.options.values() for value in values)
    return words_of(" ".join([product.title, product.description, *product.features, *options]))
