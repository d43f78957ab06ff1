"""A catalogue with its search index and its splits, which all episodes share."""

import logging
import threading
import zlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from vagen_jax.envs_host.tasks.extras import package_of
from vagen_jax.envs_host.tasks.webshop.catalogue import Product, read_catalogue
from vagen_jax.envs_host.tasks.webshop.generator import generate_catalogue
from vagen_jax.envs_host.tasks.webshop.goals import words_of

HITS = 50
_OPENING = threading.Lock()


class Shop:
    def __init__(self, products: Sequence[Product]) -> None:
        self._products, self._index = products, package_of("webshop", "bm25s").BM25()
        logging.getLogger("bm25s").setLevel(logging.WARNING)  # Its import turns on debugging.
        self._index.index(list(map(_searchable, products)), show_progress=False)
        # By product, since two wishes for one product have the same answer.
        self.wanted: dict[str, list[Product]] = {"train": [], "val": []}
        for product in filter(lambda each: each.wishes, products):
            self.wanted["train" if zlib.crc32(product.id.encode()) % 5 else "val"].append(product)

    def search(self, query: str) -> tuple[Product, ...]:
        if not (ids := self._index.get_tokens_ids(words_of(query))):
            return ()
        scores = self._index.get_scores_from_ids(ids)
        found = np.flatnonzero(scores > 0)
        best = found[np.argsort(-scores[found], kind="stable")[:HITS]]
        return tuple(self._products[place] for place in best)


def open_shop(data: str | None, products: int, use_small: bool, human_goals: bool) -> Shop:
    with _OPENING:
        return _shop(data, products, use_small, human_goals)


@lru_cache(maxsize=4)
def _shop(data: str | None, products: int, use_small: bool, human_goals: bool) -> Shop:
    if data is None:
        return Shop(generate_catalogue(products))
    return Shop(read_catalogue(Path(data).expanduser(), use_small, human_goals))


def _searchable(product: Product) -> list[str]:
    options = (value for values in product.options.values() for value in values)
    return words_of(" ".join([product.title, product.description, *product.features, *options]))
