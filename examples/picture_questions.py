"""Draws a file of counting questions, and trains SmolVLM-256M on it with RL alone.

python examples/picture_questions.py FOLDER [key=value ...]
"""

import json
import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

from vagen_jax import Trainer, load_config

COLOURS = ["red", "green", "blue", "orange", "purple"]


def draw_questions(folder: Path, split: str, count: int, seed: int) -> None:
    with (folder / f"{split}.jsonl").open("w") as file:
        for number in range(count):
            chance = random.Random(f"{split} {number} {seed}")
            picture, discs = Image.new("RGB", (256, 256), "white"), chance.randint(1, 5)
            for cell in chance.sample(range(9), discs):
                centre = [44 + 84 * place + chance.randint(-9, 9) for place in divmod(cell, 3)]
                radius = chance.randint(18, 30)
                ImageDraw.Draw(picture).circle(centre, radius, chance.choice(COLOURS))
            picture.save(folder / (name := f"{split}_{number}.png"))
            row = {"image": name, "question": "How many circles are there?", "answer": discs}
            print(json.dumps(row), file=file)


folder, overrides = Path(sys.argv[1]), sys.argv[2:]
path = f"env.config.path={json.dumps(str(folder))}"
config = load_config(Path(__file__).with_suffix(".yaml"), path, *overrides)
folder.mkdir()
draw_questions(folder, "train", 400, config.seed)
draw_questions(folder, "test", 200, config.seed)
with Trainer(config, folder / "run") as trainer:
    trainer.fit()
