"""Generated questions on everyday things, with a small graph of facts that answers them, for `quickstart-cegi`."""

import random
from collections.abc import Iterator

from mcreason.common.question import Question

# thing | where it is kept | what it is for
_TABLE = """
kettle | kitchen | boil water
hammer | workshop | drive nails
shovel | shed | dig holes
towel | bathroom | dry hands
stapler | office | fasten papers
blanket | bedroom | stay warm
whistle | stadium | stop the match
anchor | harbor | hold a boat
scalpel | hospital | cut skin
chalk | classroom | write sums
telescope | observatory | watch stars
saddle | stable | ride a horse
grater | kitchen | shred cheese
saw | workshop | cut wood
rake | shed | gather leaves
razor | bathroom | shave a beard
calculator | office | add numbers
pillow | bedroom | rest the head
scoreboard | stadium | show points
net | harbor | catch fish
bandage | hospital | cover a wound
eraser | classroom | remove mistakes
easel | studio | hold a canvas
pitchfork | stable | move hay
toaster | kitchen | brown bread
drill | workshop | make holes
hose | shed | water plants
comb | bathroom | tidy hair
envelope | office | send letters
hanger | bedroom | hang clothes
helmet | stadium | protect the skull
oar | harbor | row a dinghy
thermometer | hospital | measure fever
globe | classroom | find countries
microphone | studio | record songs
bridle | stable | steer a pony
ladle | kitchen | serve soup
wrench | workshop | tighten bolts
mower | shed | trim grass
toothbrush | bathroom | clean teeth
printer | office | copy documents
nightlight | bedroom | calm a child
trophy | stadium | reward winners
buoy | harbor | mark a channel
syringe | hospital | inject medicine
ruler | classroom | draw lines
palette | studio | mix paint
trough | stable | feed animals
"""
THINGS = [tuple(line.split(" | ")) for line in _TABLE.strip().splitlines()]
_SHARES = {"train": THINGS[:32], "dev": THINGS[32:40], "test": THINGS[40:]}
COUNTS = {"train": 2000, "dev": 120, "test": 120}
_NAMES = ("Ana", "Ben", "Chen", "Dara", "Eli", "Farah", "Gus", "Hana")
_TIMES = ("In the morning", "After lunch", "On Sunday", "Late that night")


def generate(split: str, count: int | None = None) -> Iterator[Question]:
    """The same questions on every machine. No thing of one split appears in another."""
    rng = random.Random(f"everyday:{split}")
    for number in range(count or COUNTS[split]):
        thing, place, use = rng.choice(_SHARES[split])
        name = rng.choice(_NAMES)
        if rng.random() < 0.5:
            asked, right, column, form = f"Where did {name} probably go?", place, 1, "To the {}."
        else:
            asked, right, column, form = f"What did {name} probably want?", use, 2, "To {}."
        options = [right, *rng.sample(sorted({row[column] for row in _SHARES[split]} - {right}), 3)]
        rng.shuffle(options)
        passage = f"{rng.choice(_TIMES)}, {name} went to fetch the {thing}."
        texts = tuple(form.format(option) for option in options)
        yield Question(f"everyday-{split}-{number}", passage, asked, texts, options.index(right))


def _rows(things: list[tuple[str, ...]], label: int) -> list[str]:
    """Rows in the schema of ConceptNet-100K. A false one takes the next thing's place or use."""
    others = things if label else [*things[1:], things[0]]
    return [
        f"{relation}\t{thing[0]}\t{other[column]}\t{label}\n"
        for thing, other in zip(things, others, strict=True)
        for relation, column in (("AtLocation", 1), ("UsedFor", 2))
    ]


CORPORA = {
    "triples": "".join(_rows(THINGS[:40], 1)),
    "triples-dev": "".join(_rows(THINGS[40:], 1) + _rows(THINGS[40:], 0)),
}
