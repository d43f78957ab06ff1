"""The shop as an environment."""

import random
import re

from pydantic import Field

from vagen_jax.envs_host.tasks.text_task import (
    MAX_COMMAND_CHARACTERS,
    Advice,
    Scene,
    TextConfig,
    TextTask,
)
from vagen_jax.envs_host.tasks.webshop.catalogue import Product
from vagen_jax.envs_host.tasks.webshop.goals import draw_goal, is_among, score, words_of
from vagen_jax.envs_host.tasks.webshop.pages import BUY, HOME, NEXT, Page
from vagen_jax.envs_host.tasks.webshop.shop import HITS, open_shop
from vagen_jax.errors import InputError


class WebShopConfig(TextConfig):
    data: str | None = Field(default=None, min_length=1)
    use_small: bool = True
    human_goals: bool = False
    products: int = Field(default=1000, ge=10, le=10**6)
    page_size: int = Field(default=10, ge=1, le=HITS)


class WebShop(TextTask[WebShopConfig]):
    config_type = WebShopConfig
    role = (
        "You are in an online shop. Buy the product that best meets the task, with the right "
        "options. The commands are search[words] and click[label]."
    )

    def begin(self, seed: int) -> tuple[str, Scene]:
        config = self.settings
        if config.data is None and (config.human_goals or not config.use_small):
            raise InputError("human_goals and use_small choose among the files in env.config.data")
        self._shop = open_shop(config.data, config.products, config.use_small, config.human_goals)
        self.about = f"the catalogue is {'generated' if config.data is None else config.data}"
        if not (wanted := self._shop.wanted[config.split]):
            raise InputError(f"no product of the {config.split} split has an instruction")
        self._goal = draw_goal(wanted[seed % len(wanted)], random.Random(seed))
        self._page, self.split_size = Page(), len(wanted)
        return self._goal.text, self._scene_now(is_effective=True)

    def obey(self, command: str) -> Scene:
        before, asked = self._page, re.fullmatch(r"(search|click) ?\[(.+)\]", command)
        if asked and asked[1] == "search":
            self._page = Page(self._shop.search(asked[2]))
        elif asked:
            self._page = before.buttons(self.settings.page_size).get(asked[2].strip(), before)
        return self._scene_now(self._page != before)

    def advise(self) -> Advice:
        """It searches as a shopper could, and by the wanted title only if that finds nothing."""
        page, goal = self._page, self._goal
        if page.product is not None:
            if page.detail is not None or not self._will_do(page.product):
                return Advice(f"click[{HOME}]")
            missing = [each for each in self._options(page.product) if each not in page.chosen]
            return Advice(f"click[{missing[0][1] if missing else BUY}]")
        for place, product in enumerate((page.hits or ())[page.first :]):
            if self._will_do(product):
                is_listed = place < self.settings.page_size
                return Advice(f"click[{product.id if is_listed else NEXT}]", not is_listed)
        query = " ".join([*goal.attributes, goal.product.kind])
        for wording in (" ".join([query, *goal.options]), goal.product.title):
            if not any(map(self._will_do, self._shop.search(query))):
                query = wording
        return Advice(f"search[{' '.join(words_of(query))[: MAX_COMMAND_CHARACTERS - 10]}]", True)

    def _will_do(self, product: Product) -> bool:
        """Some of WebShop's written goals name an option that no product has."""
        values = [value for _, value in self._options(product)]
        best = [value for _, value in self._options(self._goal.product)]
        return score(self._goal, product, values) >= score(self._goal, self._goal.product, best)

    def _options(self, product: Product) -> list[tuple[str, str]]:
        wanted, chosen = self._goal.options, []
        for name, values in product.options.items():
            near = (value for value in values if is_among(value, wanted))
            chosen += [(name, each) for each in sorted(near, key=lambda v: v not in wanted)[:1]]
        # A value that two options share has one button.
        return list({value: (name, value) for name, value in reversed(chosen)}.values())[::-1]

    def _scene_now(self, is_effective: bool) -> Scene:
        page, size = self._page, self.settings.page_size
        if page.is_bought and page.product is not None:
            paid = score(self._goal, page.product, [value for _, value in page.chosen])
            return Scene(page.text(size), "", is_over=True, score=paid)
        labels = ", ".join(f"[{label}]" for label in page.buttons(size))
        choices = f"You can click: {labels}" if labels else "You can search."
        clicks = tuple(f"click[{label}]" for label in page.buttons(size))
        commands = clicks or (f"search[{self._goal.text}]",)
        return Scene(page.text(size), choices, is_effective, commands=commands)
