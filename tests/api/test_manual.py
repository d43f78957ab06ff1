import re
import shlex
from contextlib import closing
from unittest.mock import patch

import pytest

from tests.commands import ROOT
from vagen_jax.cli.arguments import parse
from vagen_jax.config.presets import shipped
from vagen_jax.config.resolve import resolve
from vagen_jax.config.schema import Config
from vagen_jax.envs_host.settings import HostConfig
from vagen_jax.envs_host.workers.pool import Pool
from vagen_jax.envs_jax.game import Game
from vagen_jax.evaluation.comparison.sweep import choices
from vagen_jax.models.families import FAMILIES
from vagen_jax.rollout.host.protocol import Task

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
NOT_KEYS = {"wandb.init"} | {f"env.{name}" for name in (*dir(Game), "action_names")}
EXAMPLES = {
    f"{page.name}:{number}": code
    for page in sorted((ROOT / "docs").glob("*.md"))
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_examples_run_and_their_assertions_hold(example):
    assert "assert " in EXAMPLES[example]
    with patch.dict(FAMILIES):
        exec(EXAMPLES[example], {})


@pytest.mark.parametrize("isolation", ["process", "thread"])
def test_the_python_environment_plays_from_a_file_saved_as_it_is_shown(
    isolation, tmp_path, monkeypatch
):
    module = f"colours_in_a_{isolation}"
    (tmp_path / f"{module}.py").write_text(EXAMPLES["custom-environments.md:0"])
    monkeypatch.syspath_prepend(tmp_path)
    with closing(Pool(HostConfig(isolation=isolation))) as pool:
        pool.reset([Task(f"{module}:NameTheColour", {"colours": ["red"]}, 0)])
        assert pool.step({0: "<answer>red</answer>"})[0].reward == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_parse_and_their_configs_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "boxoban.txt").write_text("#####\n#@$.#\n#####")
    blocks = "\n".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    typed = re.sub(r"python scripts/([\w-]+)\.py", r"vagen-jax \1", blocks.replace("\\\n", ""))
    for line in re.findall(r"^vagen-jax (.*)", typed, re.MULTILINE):
        options = parse(shlex.split(line, comments=True))
        is_own_file = re.search(r"\.yaml|my_", line)
        if getattr(options, "config", None) in shipped("recipes") and not is_own_file:
            keys = options.overrides
            if options.verb == "compare":
                keys = [choices(each)[-1] for each in keys if "=" in each]
            assert resolve(options.config, options.preset, keys)[0].version


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_keys_exist(page):
    text = page.read_text()
    assert text.startswith("# ")
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    if page.name == "from-vagen.md":  # Its first two columns may be VAGEN's.
        text = re.sub(r"(?m)^\|.*\|(?=.*\|$)", "", text)
    keys = set(Config.dotted_keys())
    groups = "|".join({key.partition(".")[0] for key in keys if "." in key})
    for key in re.findall(rf"`((?:{groups})\.\w+(?:\.\w+)*)[`=]", text):
        is_known = any(
            f"{key}.".startswith(f"{k}.") or k.startswith(f"{key}.") for k in keys - {"env"}
        )
        assert is_known or key in NOT_KEYS, key
