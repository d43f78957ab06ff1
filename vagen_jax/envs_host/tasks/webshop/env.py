"""The shop as an environment, with its scripted expert."""

import random
import re

from pydantic import Field

from vagen_jax.envs_host.tasks.text_task import (
    MAX_COMMAND_CHARACTERS,
    GameState,
    TextConfig,
    TextTask,
)
from vagen_jax.envs_host.tasks.webshop.catalogue import Product
from vagen_jax.envs_host.tasks.webshop.goals import draw_goal, fuzzy_match, score, words_of
from vagen_jax.envs_host.tasks.webshop.shop import BUY, HITS, HOME, NEXT, Page, open_shop
from vagen_jax.errors import InputError


class WebShopConfig(TextConfig):
    """The keys of `env.config` for WebShop."""

    data: str | None = Field(default=None, min_length=1)
    use_small: bool = True
    human_goals: bool = False
    products: int = Field(default=1000, ge=10, le=10**6)
    page_size: int = Field(default=10, ge=1, le=HITS)


class WebShop(TextTask[WebShopConfig]):
    """The WebShop task. A seed selects a product to ask for, and a purchase ends the episode."""

    config_type = WebShopConfig
    role = (
        "You are in an online shop. Buy the product that best meets the task, with the right "
        "options. The commands are search[words] and click[label]."
    )
    exploring = ("search[", f"click[{NEXT}]")

    def start(self, seed: int) -> tuple[str, GameState]:
        config = self.settings
        if config.data is None and (config.human_goals or not config.use_small):
            raise InputError("human_goals and use_small choose among the files in env.config.data")
        self._shop = open_shop(config.data, config.products, config.use_small, config.human_goals)
        self.about = f"the catalogue is {'generated' if config.data is None else config.data}"
        if not (wanted := self._shop.targets[config.split]):
            raise InputError(f"no product of the {config.split} split has an instruction")
        self._goal = draw_goal(wanted[seed % len(wanted)], random.Random(seed))
        self._page, self.split_size = Page(), len(wanted)
        return self._goal.text, self._game_state(is_effective=True)

    def execute(self, command: str) -> GameState:
        before, asked = self._page, re.fullmatch(r"(search|click) ?\[(.+)\]", command)
        if asked and asked[1] == "search":
            self._page = Page(self._shop.search(asked[2]))
        elif asked:
            self._page = before.buttons(self.settings.page_size).get(asked[2].strip(), before)
        return self._game_state(self._page != before)

    def expert_command(self) -> str:
        """Returns the next command towards buying the first product that meets the goal.

        It searches as a shopper could, and by the wanted title only if that finds nothing.
        """
        page, goal = self._page, self._goal
        if page.product is not None:
            if page.detail is not None or not self._meets_goal(page.product):
                return f"click[{HOME}]"
            missing = [each for each in self._options(page.product) if each not in page.chosen]
            return f"click[{missing[0][1] if missing else BUY}]"
        for place, product in enumerate((page.hits or ())[page.first :]):
            if self._meets_goal(product):
                return f"click[{product.id if place < self.settings.page_size else NEXT}]"
        query = " ".join([*goal.attributes, goal.product.kind])
        for wording in (" ".join([query, *goal.options]), goal.product.title):
            if not any(map(self._meets_goal, self._shop.search(query))):
                query = wording
        return f"search[{' '.join(words_of(query))[: MAX_COMMAND_CHARACTERS - 10]}]"

    def _meets_goal(self, product: Product) -> bool:
        """Returns whether a product can score as much as the wanted one.

        That may be less than 1: some of WebShop's written goals name an option that no product has.
        """
        values = [value for _, value in self._options(product)]
        best = [value for _, value in self._options(self._goal.product)]
        return score(self._goal, product, values) >= score(self._goal, self._goal.product, best)

    def _options(self, product: Product) -> list[tuple[str, str]]:
        """Returns the `(name, value)` of each option to choose on a product's page."""
        wanted, chosen = self._goal.options, []
        for name, values in product.options.items():
            near = (value for value in values if fuzzy_match(value, wanted))
            chosen += [(name, each) for each in sorted(near, key=lambda v: v not in wanted)[:1]]
        # A value that two options share has one button.
        return list({value: (name, value) for name, value in reversed(chosen)}.values())[::-1]

    def _game_state(self, is_effective: bool) -> GameState:
        page, size = self._page, self.settings.page_size
        if page.is_bought and page.product is not None:
            paid = score(self._goal, page.product, [value for _, value in page.chosen])
            return GameState(page.text(size), "", is_over=True, score=paid)
        labels = ", ".join(f"[{label}]" for label in page.buttons(size))
        hint = f"You can click: {labels}" if labels else "You can search."
        clicks = tuple(f"click[{label}]" for label in page.buttons(size))
        commands = clicks or (f"search[{self._goal.text}]",)
        return GameState(page.text(size), hint, is_effective, commands=commands)
