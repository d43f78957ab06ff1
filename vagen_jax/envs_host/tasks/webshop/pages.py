"""What each page shows, and where its buttons lead."""

from typing import NamedTuple

from vagen_jax.envs_host.tasks.webshop.catalogue import Product

BUY, NEXT, PREVIOUS, HOME = "buy now", "next >", "< prev", "back to search"
_DETAILS = ("description", "features", "reviews")


class Page(NamedTuple):
    """As it stands, the search page. Each further field leads one page deeper."""

    hits: tuple[Product, ...] | None = None
    first: int = 0  # Among the hits.
    product: Product | None = None
    chosen: tuple[tuple[str, str], ...] = ()  # Options, by name.
    detail: str | None = None
    is_bought: bool = False

    def buttons(self, page_size: int) -> "dict[str, Page]":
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
