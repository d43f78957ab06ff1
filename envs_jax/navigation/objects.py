"""The objects that a room can hold, and the instructions that ask for them."""

from functools import cache
from itertools import product
from typing import NamedTuple

from vagen_jax.envs_jax.drawing.raycast import Colour
from vagen_jax.envs_jax.navigation.settings import InstructionSet

HALF_WIDTH = 350  # Of the square of floor that each takes up.


class Part(NamedTuple):
    """One solid of an object. It is on the upright axis, so all the object's sides look alike."""

    height: int = 0  # Of its centre.
    half_width: int = 0
    half_height: int = 0  # A sphere has no use for it.
    colour: Colour = (0, 0, 0)


class Thing(NamedTuple):
    """A kind of object: its name, a need that it meets, its look in words, and its solids."""

    name: str
    need: str
    look: str
    box: Part = Part()
    sphere: Part = Part()
    cylinder: Part = Part()


_BLACK, _WHITE, _GOLD, _WOOD = (30, 30, 36), (255, 255, 255), (240, 190, 40), (120, 72, 36)
_PURPLE = (150, 50, 220)

THINGS = (
    Thing(
        "lamp",
        "It is too dark to read",
        "yellow light on a thin black pole",
        box=Part(30, 200, 30, _BLACK),
        sphere=Part(1350, 280, colour=(255, 250, 60)),
        cylinder=Part(600, 40, 600, _BLACK),
    ),
    Thing(
        "plant",
        "I have a full watering can to empty",
        "round green bush in a clay pot",
        sphere=Part(720, 350, colour=(30, 175, 50)),
        cylinder=Part(200, 220, 200, (190, 90, 50)),
    ),
    Thing(
        "basketball",
        "I feel like shooting some hoops",
        "big orange sphere on the floor",
        sphere=Part(350, 350, colour=(255, 130, 10)),
    ),
    Thing(
        "fridge",
        "This milk must stay cold",
        "tall white block",
        box=Part(850, 320, 850, _WHITE),
        cylinder=Part(1150, 350, 25, (110, 115, 125)),
    ),
    Thing(
        "television",
        "The evening news is about to start",
        "black box on a grey post",
        box=Part(930, 340, 270, _BLACK),
        cylinder=Part(330, 80, 330, (150, 150, 160)),
    ),
    Thing(
        "bin",
        "I need to throw this wrapper away",
        "wide blue tube",
        cylinder=Part(400, 310, 400, (30, 70, 255)),
    ),
    Thing(
        "stool",
        "My legs are tired",
        "flat lime square on one wooden leg",
        box=Part(660, 330, 80, (170, 255, 40)),
        cylinder=Part(300, 70, 300, _WOOD),
    ),
    Thing(
        "vase",
        "These cut flowers need somewhere to stand",
        "purple bulb with a narrow neck",
        sphere=Part(320, 320, colour=_PURPLE),
        cylinder=Part(780, 110, 260, _PURPLE),
    ),
    Thing(
        "globe",
        "I wonder where Peru is",
        "cyan sphere on a wooden stand",
        box=Part(30, 220, 30, _WOOD),
        sphere=Part(950, 320, colour=(20, 225, 240)),
        cylinder=Part(330, 50, 330, _WOOD),
    ),
    Thing(
        "extinguisher",
        "The curtains have caught fire",
        "red tube with a black knob",
        sphere=Part(1000, 130, colour=_BLACK),
        cylinder=Part(460, 210, 460, (245, 15, 20)),
    ),
    Thing(
        "gift",
        "It is my birthday, and I want to unwrap something",
        "pink box with a white pompom",
        box=Part(280, 340, 280, (255, 110, 200)),
        sphere=Part(660, 140, colour=_WHITE),
    ),
    Thing(
        "safe",
        "These jewels should be locked away",
        "dark green cube with gold dials",
        box=Part(380, 310, 380, (15, 85, 70)),
        sphere=Part(400, 350, colour=_GOLD),
    ),
    Thing(
        "candle",
        "I have a match, and the power is out",
        "cream column with a flame on top",
        box=Part(40, 260, 40, _GOLD),
        sphere=Part(1060, 150, colour=(255, 90, 0)),
        cylinder=Part(470, 150, 470, (255, 240, 185)),
    ),
    Thing(
        "washer",
        "All my shirts are dirty",
        "pale blue cube with round navy windows",
        box=Part(420, 290, 420, (150, 195, 255)),
        sphere=Part(460, 350, colour=(15, 25, 110)),
    ),
)
NAMES = tuple(thing.name for thing in THINGS)

PHRASINGS = 3
_INSTRUCTIONS: dict[InstructionSet, tuple[str, str, str]] = {
    "base": ("Go to the {it.name}.", "Find the {it.name}.", "Walk up to the {it.name}."),
    "common_sense": (
        "{it.need}. Go to what I need.",
        "{it.need}. Find the right thing for that.",
        "{it.need}. Lead the way.",
    ),
    "visual_appearance": (
        "Go to the {it.look}.",
        "Find the {it.look}.",
        "Walk up to the {it.look}.",
    ),
    "complex_instruction": (
        "This morning I asked about the {other.name}, but that can wait until our guests have "
        "left. What matters now is the {it.name}, so please go there.",
        "Please make your way to the {it.name}. You may pass the {other.name}, which has stood "
        "there since we moved in, but there is no need to stop at it.",
        "I could not decide between the {it.name} and the {other.name}, so I tossed a coin. It "
        "came down for the first, and that is where you should go.",
    ),
    "long_horizon": (
        "Go to the {it.name}, far across the room.",
        "Find the {it.name}. It may be behind a wall.",
        "Make the long walk to the {it.name}.",
    ),
}


@cache
def instructions(name: InstructionSet) -> tuple[str, ...]:
    """Returns every instruction of a set, ordered by phrasing, target and other object."""
    every = product(_INSTRUCTIONS[name], THINGS, THINGS)
    return tuple(" " + text.format(it=it, other=other) for text, it, other in every)
