"""The adapter for OpenEnv servers, which play each episode over a WebSocket of its own."""

import base64
import itertools
import json
import re
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any

import httpx
import numpy as np

from vagen_jax.envs_host.base import GymImageEnv, Info, Obs, make_obs
from vagen_jax.envs_host.remote.settings import OpenEnvConfig, checked_key
from vagen_jax.envs_host.tasks.loading import import_extra
from vagen_jax.errors import InputError, first_line
from vagen_jax.inputs.pictures import read_picture
from vagen_jax.inputs.returns import is_won
from vagen_jax.rollout.formats import text_after_thought
from vagen_jax.rollout.host.protocol import IMAGE

_MAX_MESSAGE_BYTES = 2**26
_SECONDS_TO_FREE = 5.0  # A server frees a session only after its client has gone.
_SECONDS_TO_ANSWER = 600.0
_FULL = "CAPACITY_REACHED"
_ENCODED_PICTURE = re.compile(r"(data:image/\w+;base64,)?((iVBORw0KGg|/9j/)[\w+/=\s]*)")
_episodes = itertools.count()


class _Refused(RuntimeError):
    """The server answered with an error."""

    def __init__(self, details: Mapping[str, Any]) -> None:
        super().__init__(f"the OpenEnv server says {details.get('code')}: {details.get('message')}")
        self.details = details


class _Session:
    """One connection, for which the server keeps one instance of its environment."""

    def __init__(self, url: str, settings: OpenEnvConfig) -> None:
        client = import_extra("openenv", "websockets.sync.client")
        self._errors = import_extra("openenv", "websockets.exceptions").WebSocketException, OSError
        key, self.url = checked_key(settings.api_key), url
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}
        try:
            # Its thread answers the server's pings while the model writes. It sends none of its
            # own, which a server that is busy with a step would miss.
            connection = client.connect(
                f"ws{url.removeprefix('http')}/ws",
                additional_headers=self.headers,
                proxy=None,
                ping_interval=None,
                max_size=_MAX_MESSAGE_BYTES,
            )
            self._socket = connection.__enter__()
        except self._errors as error:
            raise ConnectionError(f"cannot reach {url}: {first_line(error)}") from None

    def ask(self, kind: str, data: Mapping[str, Any] | None = None) -> dict[str, Any]:
        with suppress(*self._errors):  # A server that is full has already said so, and hung up.
            self._socket.send(json.dumps({"type": kind} | ({} if data is None else {"data": data})))
        try:
            answer = json.loads(self._socket.recv(_SECONDS_TO_ANSWER))
        except self._errors as error:
            raise ConnectionError(f"lost {self.url}: {first_line(error)}") from None
        if answer["type"] == "error":
            raise _Refused(answer["data"])
        return answer["data"]

    def close(self) -> None:
        with suppress(*self._errors):
            self._socket.send(json.dumps({"type": "close"}))
        self._socket.close()


def capacity(config: Mapping[str, Any], most: int) -> int:
    """Counts the sessions that the servers allow at once, up to `most`. By default each has one."""
    settings, total = OpenEnvConfig.parse(config, prefix="env.config."), 0
    for url in settings.base_urls:
        with ExitStack() as sessions, suppress(ConnectionError):
            for opened in range(most + 1):
                try:
                    sessions.enter_context(closing(_Session(url, settings))).ask("state")
                except _Refused as error:
                    if error.details.get("code") == _FULL:
                        opened = error.details.get("max_sessions", opened)
                        break
            total += opened
    return max(min(total, most), 1)


class OpenEnv(GymImageEnv):
    """An episode on an OpenEnv server. A reply's answer is its action, as text or as JSON."""

    _session: _Session | None = None

    def __init__(self, env_config: dict[str, Any]) -> None:
        super().__init__(env_config)
        self._settings = OpenEnvConfig.parse(env_config, prefix="env.config.")

    async def reset(self, seed: int) -> tuple[Obs, Info]:
        first, self._return = self._start(self._settings.reset | {"seed": seed}), 0.0
        self._schema = self._get("schema")["action"]
        self._fields = self._schema.get("properties", {})
        self._fields.pop("metadata", None)
        return self._shown(first["observation"]), {}

    async def system_prompt(self) -> Obs:
        goal = self._settings.goal or self._get("metadata").get("description", "")
        if len(self._fields) == 1:
            schema = _compact({"$defs": self._schema.get("$defs")})
            kind = "An action is a value with this schema: "
            kind += json.dumps(self._fields[self._only_field] | schema)
        else:
            schema = {key: self._schema.get(key) for key in ("properties", "required", "$defs")}
            kind = f"An action is a JSON object with this schema: {json.dumps(_compact(schema))}"
        if "tool_name" in self._fields:  # An MCP environment, whose schema names none of its tools.
            assert self._session is not None
            listed = self._session.ask("mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})
            kind += f"\nTools: {json.dumps(listed['result'])}" if listed.get("result") else ""
        text = f"{goal}\n{kind}\nReply as:\n<answer>action</answer>"
        return make_obs(text.replace(IMAGE, "[image]").strip())

    async def step(self, action_str: str) -> tuple[Obs, float, bool, Info]:
        """Sends the reply's action. If the server's schema refuses it, the turn is skipped."""
        assert self._session is not None
        answers = re.findall(r"<answer>(.*?)</answer>", text_after_thought(action_str), re.S)
        if not answers or (action := self._action(answers[-1].strip())) is None:
            return _skipped("the reply has no <answer> that holds an action")
        try:
            result = self._session.ask("step", action)
        except _Refused as error:
            if error.details.get("code") != "VALIDATION_ERROR":
                raise
            faults = error.details.get("errors") or ()
            return _skipped("; ".join(f"{each.get('loc')}: {each.get('msg')}" for each in faults))
        observation, done = result["observation"], bool(result.get("done"))
        reward = float(result.get("reward") or 0.0)
        self._return += reward
        said = (result.get("metadata") or {}) | observation
        info = {key: said[key] for key in ("success", "is_success", "truncated") if key in said}
        if not done:  # Before the end, servers use `success` for a command that merely worked.
            info = {}
        if (enough := self._settings.success_return) is not None:
            info |= dict.fromkeys(("success", "is_success"), is_won(self._return, enough, done))
        info |= {"format_correct": True, "actions": [answers[-1].strip()]}
        return self._shown(observation), reward, done, info

    async def close(self) -> None:
        if self._session is not None:
            self._session.close()

    @property
    def _only_field(self) -> str | None:
        """The action's one field, or its one required field, if it has no other such."""
        required = self._schema.get("required") or list(self._fields)
        return required[0] if len(required) == 1 else None

    def _action(self, answer: str) -> dict[str, Any] | None:
        value: Any = answer
        with suppress(ValueError, RecursionError):
            value = json.loads(answer)
        if (only := self._only_field) is None or (isinstance(value, dict) and only in value):
            return value if isinstance(value, dict) else None
        kinds = {each.get("type") for each in self._fields[only].get("anyOf", [self._fields[only]])}
        is_text = kinds - {"null"} == {"string"} and not isinstance(value, str)
        return {only: answer if is_text else value}

    def _start(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Resets a session on the next server that has room."""
        urls, first = self._settings.base_urls, next(_episodes)
        deadline, fault = time.monotonic() + _SECONDS_TO_FREE, ""
        for tries in itertools.count():
            if tries >= len(urls) and (time.monotonic() > deadline or _FULL not in fault):
                break
            time.sleep(0.05 * (tries >= len(urls)))
            try:
                self._session = _Session(urls[(first + tries) % len(urls)], self._settings)
                return self._session.ask("reset", arguments)
            except (_Refused, ConnectionError) as error:
                if self._session is not None:
                    self._session.close()
                if isinstance(error, _Refused) and error.details.get("code") != _FULL:
                    raise InputError(str(error)) from None
                fault = fault if _FULL in fault else str(error)
        raise ConnectionError(fault)

    def _get(self, page: str) -> dict[str, Any]:
        assert self._session is not None
        url, headers = f"{self._session.url}/{page}", self._session.headers
        response = httpx.get(url, headers=headers, timeout=_SECONDS_TO_ANSWER, trust_env=False)
        return response.raise_for_status().json()

    def _shown(self, observation: Mapping[str, Any]) -> Obs:
        """Writes the fields out. `metadata` may hold answers, so it is shown only on request."""
        names = self._settings.show or [name for name in observation if name != "metadata"]
        lines, images = [], []
        for name in names:
            if name not in observation:
                raise InputError(
                    f"env.config.show: there is no {name}, only {', '.join(observation)}"
                )
            if (value := observation[name]) is None or value in ("", [], {}):
                continue
            if (picture := _picture(value)) is not None:
                images.append(picture)
                text = IMAGE
            else:
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                text = text.replace(IMAGE, "[image]")
            lines.append(text if len(names) == 1 else f"{name}: {text}")
        return make_obs("\n".join(lines), images)


def _skipped(reason: str) -> tuple[Obs, float, bool, Info]:
    text = f"That is not an action: {reason}".replace(IMAGE, "[image]")
    return (
        make_obs(text),
        0.0,
        False,
        {"format_correct": False, "actions": [], "turn_skipped": True},
    )


def _compact(schema: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if value}


def _picture(value: Any) -> Any:
    """Returns the picture that a field holds, in base64 or as rows of RGB pixels, if any."""
    if isinstance(value, str) and (found := _ENCODED_PICTURE.fullmatch(value)):
        with suppress(ValueError):
            return read_picture(base64.b64decode(found[2]), ("PNG", "JPEG"))
    with suppress(ValueError):
        array = np.array(value) if isinstance(value, list) else np.zeros(0)
        is_rgb = array.ndim == 3 and array.shape[-1] == 3 and min(array.shape[:2]) >= 16
        if is_rgb and array.dtype.kind == "i" and 0 <= array.min() <= array.max() <= 255:
            return array.astype(np.uint8)
    return None
