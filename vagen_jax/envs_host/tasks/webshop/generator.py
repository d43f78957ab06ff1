"""Generates a catalogue of made-up products, for when WebShop's own is not at hand."""

import random
from typing import NamedTuple

from vagen_jax.envs_host.tasks.webshop.catalogue import Instruction, Product


class _Department(NamedTuple):
    """The words that a department's products are made of, each list split by commas."""

    kinds: str
    attributes: str
    options: dict[str, str]


_COLOURS = "red, blue, green, black, white, grey, yellow, purple"
_DEPARTMENTS = {
    "Clothing": _Department(
        "shirt, jacket, sweater, dress, hoodie",
        "cotton, wool, machine washable, slim fit, waterproof, long sleeve, quick drying",
        {"color": _COLOURS, "size": "small, medium, large"},
    ),
    "Home": _Department(
        "lamp, rug, shelf, curtain, stool",
        "handmade, easy to clean, foldable, vintage, space saving, heavy duty, bamboo",
        {"color": _COLOURS},
    ),
    "Electronics": _Department(
        "speaker, keyboard, camera, charger, headset",
        "wireless, portable, fast, shockproof, rechargeable, low noise, backlit",
        {"color": _COLOURS, "model": "basic, plus, pro"},
    ),
    "Grocery": _Department(
        "tea, granola, cookies, syrup, popcorn",
        "organic, gluten free, low sugar, vegan, fair trade, high protein, kosher",
        {"flavor": "vanilla, lemon, mint, ginger, cherry, plain", "pack": "single, twin, dozen"},
    ),
    "Beauty": _Department(
        "shampoo, lotion, soap, serum, balm",
        "fragrance free, natural, moisturising, travel size, long lasting, gentle, tinted",
        {},
    ),
}
_BRANDS = ("Arvo", "Belmar", "Corvel", "Dunlo", "Eskar", "Fenna", "Galto", "Hirvi", "Isko", "Jorna")


def generate_catalogue(count: int) -> list[Product]:
    """Returns `count` products. Each depends only on its number."""
    return [_product(number) for number in range(count)]


def _product(number: int) -> Product:
    rng = random.Random(f"product {number}")
    name, department = rng.choice(list(_DEPARTMENTS.items()))
    kind, brand = rng.choice(department.kinds.split(", ")), rng.choice(_BRANDS)
    # Only two are in the title, so some instructions need the features page.
    attributes = rng.sample(department.attributes.split(", "), 3)
    options = {
        option: tuple(rng.sample(values.split(", "), rng.randint(2, 3)))
        for option, values in department.options.items()
    }
    price = round(rng.uniform(3, 90), 2)
    wanted = [tuple(rng.sample(attributes, count)) for count in (1, 2)]
    return Product(
        id=f"p{number:04d}",
        title=f"{brand} {' '.join(attributes[:2])} {kind}",
        kind=kind,
        categories=(name, kind),
        price=price,
        attributes=tuple(attributes),
        options=options,
        description=f"{brand} makes this {kind}.",
        features=tuple(attributes),
        instructions=tuple(Instruction(f"find {', '.join(each)} {kind}", each) for each in wanted),
        nouns=(kind,),
    )
