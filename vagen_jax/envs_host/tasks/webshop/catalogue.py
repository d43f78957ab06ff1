"""The shop's products and their instructions, and the reader of WebShop's files of them."""

import random
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from vagen_jax.envs_host.tasks.loading import read_json
from vagen_jax.errors import InputError, first_line

MAX_FILE_BYTES = 8 * 2**30
_DEFAULT_PRICE = "100"


class Instruction(NamedTuple):
    """A shopper's request that a product meets."""

    text: str
    attributes: tuple[str, ...]
    options: tuple[str, ...] | None = None  # None if each episode draws its own.


class Product(NamedTuple):
    """An item in the shop, with the instructions that ask for it."""

    id: str
    title: str
    kind: str  # WebShop's `query`.
    categories: tuple[str, ...]
    price: float
    attributes: tuple[str, ...]
    options: Mapping[str, tuple[str, ...]]
    description: str
    features: tuple[str, ...]
    instructions: tuple[Instruction, ...]
    nouns: tuple[str, ...] = ()  # Of the title, if they are known.


def read_catalogue(folder: Path, use_small: bool, human_goals: bool) -> list[Product]:
    """Returns the products in a folder of WebShop's files, or raises `InputError`."""
    ending = "_1000" * use_small + ".json"
    items = _read(file := folder / f"items_shuffle{ending}", list)
    labels = _read(folder / f"items_ins_v2{ending}", dict)
    written = _read(folder / "items_human_ins.json", dict) if human_goals else None
    products: dict[str, Product] = {}
    for number, item in enumerate(items, start=1):
        try:
            # The published file has repeats, and rows whose id is missing.
            if (id_ := item["asin"]) != "nan" and len(id_) <= 10 and id_.lower() not in products:
                label = labels.get(id_, {})
                entries = [label] if written is None else written.get(id_, [])
                products[id_.lower()] = _product(item, label, entries)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f"{file}, item {number}, or its instructions: {cause}") from None
    return list(products.values())


def _read(file: Path, kind: type) -> Any:
    content = read_json(file, MAX_FILE_BYTES)
    if not isinstance(content, kind):
        raise InputError(f"{file} should hold a JSON {'list' if kind is list else 'object'}")
    return content


def _instructions(entries: list[dict[str, Any]]) -> Iterator[Instruction]:
    for entry in entries:
        if entry.get("instruction") and (attributes := entry.get("instruction_attributes")):
            options = entry.get("instruction_options")
            listed = None if options is None else tuple(map(str.lower, options))
            text = entry["instruction"].strip(" .")
            yield Instruction(text, tuple(map(str.lower, attributes)), listed)


def _product(item: dict[str, Any], label: dict[str, Any], entries: list[dict[str, Any]]) -> Product:
    prices = re.findall(r"\$\s*(\d[\d,]*\.?\d*)", item.get("pricing") or "") or [_DEFAULT_PRICE]
    low, high = (float(text.replace(",", "")) for text in (prices[0], prices[:2][-1]))
    features = item.get("small_description") or []
    options = {
        name.lower(): tuple(filter(None, (_option(each["value"]) for each in values)))
        for name, values in (item.get("customization_options") or {}).items()
        if values
    }
    return Product(
        id=item["asin"].lower(),
        title=item["name"].strip(),
        kind=item["query"].lower().strip(),
        categories=tuple(map(str.strip, item["product_category"].split("›"))),
        price=round(random.Random(item["asin"]).uniform(low, high), 2),
        attributes=tuple(map(str.lower, label.get("attributes", ()))),
        options={name: values for name, values in options.items() if values},
        description=(item.get("full_description") or "").strip(),
        features=tuple(map(str.strip, [features] if isinstance(features, str) else features)),
        instructions=tuple(_instructions(entries)),
    )


def _option(value: str) -> str:
    """Returns an option's value in lower case and single-spaced, as a command is."""
    return " ".join(value.replace("/", " | ").lower().split())
