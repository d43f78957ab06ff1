"""Generates games of ALFWorld's six types in made-up kitchens, as PDDL problems for its engine."""

import random

TYPES = (
    "pick_and_place_simple",
    "look_at_obj_in_light",
    "pick_clean_then_place_in_recep",
    "pick_heat_then_place_in_recep",
    "pick_cool_then_place_in_recep",
    "pick_two_obj_and_place",
)
_SEEN_ROOMS, _UNSEEN_ROOMS = range(100), range(100, 120)
_SURFACES = ("CounterTop", "DiningTable", "Shelf", "SideTable")
_CUPBOARDS = ("Cabinet", "Drawer")
_APPLIANCES = ("SinkBasin", "Microwave", "Fridge")
_FOOD, _DISHES = ("Apple", "Bread", "Egg", "Potato", "Tomato"), ("Bowl", "Cup", "Mug", "Plate")
_OTHERS = ("Book", "Pen", "Spoon", "Vase", "Watch")
_TREATMENTS = {TYPES[2]: "Clean", TYPES[3]: "Hot", TYPES[4]: "Cool"}


def generate_game(kind: str, is_seen_room: bool, rng: random.Random) -> tuple[str, str]:
    """Returns a random game of one of the `TYPES`: its task in words, and its PDDL problem."""
    furniture = _named(_room(rng.choice(_SEEN_ROOMS if is_seen_room else _UNSEEN_ROOMS)))
    stores = [name for name, type_ in furniture.items() if type_ not in _APPLIANCES]
    surfaces = [name for name in stores if furniture[name] in _SURFACES]
    wanted = rng.choice(_FOOD + _DISHES + _OTHERS * (kind not in _TREATMENTS))
    destination = furniture[rng.choice(stores)]
    others = [each for each in _FOOD + _DISHES + _OTHERS if each != wanted]
    things = _named([wanted] * (1 + (kind == TYPES[5])) + rng.sample(others, 4) + ["DeskLamp"])

    facts = ["(atLocation agent1 start)"]
    for name, type_ in furniture.items():
        facts += [
            f"(receptacleType {name} {type_}Type)",
            f"(receptacleAtLocation {name} at_{name})",
        ]
        facts += [f"(openable {name})"] * (type_ in (*_CUPBOARDS, "Microwave", "Fridge"))
    for name, type_ in things.items():
        places = [each for each in stores if type_ != wanted or furniture[each] != destination]
        place = rng.choice(surfaces if type_ == "DeskLamp" else places)
        facts += [f"(objectType {name} {type_}Type)", f"(inReceptacle {name} {place})"]
        facts += [f"(objectAtLocation {name} at_{place})"]
        facts += [f"({trait} {name})" for trait in _traits(type_)]
    holders, kinds = sorted({*furniture.values(), *_APPLIANCES}), sorted(set(things.values()))
    facts += [f"(canContain {holder}Type {each}Type)" for holder in holders for each in kinds]
    declared = {
        "agent": ["agent1"],
        "location": ["start", *(f"at_{name}" for name in furniture)],
        "receptacle": furniture,
        "object": things,
        "rtype": [f"{each}Type" for each in holders],
        "otype": [f"{each}Type" for each in kinds],
    }
    names = "\n".join(f"{name} - {type_}" for type_, own in declared.items() for name in own)
    task, goal = _goal(kind, wanted, destination)
    parts = "(:domain alfred)", f"(:objects {names})", f"(:init {' '.join(facts)})"
    return task, "\n".join(["(define (problem generated)", *parts, f"(:goal {goal}))"])


def _room(number: int) -> list[str]:
    """Returns a room's furniture. The base-3 digits of the room's own code are the counts."""
    code = random.Random("rooms").sample(range(3**5), len(_SEEN_ROOMS) + len(_UNSEEN_ROOMS))[number]
    always, *others = (*_SURFACES, *_CUPBOARDS)
    room = [type_ for place, type_ in enumerate(others) for _ in range(code // 3**place % 3)]
    return [always, "GarbageCan", *room, *_APPLIANCES]


def _named(types: list[str]) -> dict[str, str]:
    """Gives each thing an id, and returns the types by id.

    The engine shows `Apple_bar_0` as an apple, and knows a sink's basin by its id.
    """
    return {
        f"Sink_bar_{n}_bar_SinkBasin" if type_ == "SinkBasin" else f"{type_}_bar_{n}": type_
        for n, type_ in enumerate(types)
    }


def _traits(type_: str) -> tuple[str, ...]:
    if type_ == "DeskLamp":
        return ("toggleable",)
    return ("pickupable", *("cleanable", "heatable", "coolable") * (type_ not in _OTHERS))


def _goal(kind: str, wanted: str, destination: str) -> tuple[str, str]:
    """Returns the task in words, and as a PDDL goal."""
    thing, place = wanted.lower(), destination.lower()
    if kind == TYPES[1]:
        lit = "(objectType ?lamp DeskLampType) (isToggled ?lamp) (inReceptacle ?lamp ?r)"
        there = "(receptacleAtLocation ?r ?l) (atLocation agent1 ?l)"
        held = f"(objectType ?o {wanted}Type) (holds agent1 ?o)"
        things = "?o ?lamp - object ?r - receptacle ?l - location"
        return (
            f"look at {thing} under the desklamp",
            f"(exists ({things}) (and {held} {lit} {there}))",
        )
    task = f"put a {thing} in {place}"
    named = ["?o"]
    needs = [f"(receptacleType ?r {destination}Type)"]
    if kind in _TREATMENTS:
        task = f"put a {_TREATMENTS[kind].lower()} {thing} in {place}"
        needs.append(f"(is{_TREATMENTS[kind]} ?o)")
    elif kind == TYPES[5]:
        task, named = f"put two {thing} in {place}", ["?o", "?p"]
        needs.append("(not (= ?o ?p))")
    needs += [f"(objectType {each} {wanted}Type) (inReceptacle {each} ?r)" for each in named]
    return task, f"(exists ({' '.join(named)} - object ?r - receptacle) (and {' '.join(needs)}))"
