"""OpenEnv's environments, on a server or in this process, with text in and out."""

import inspect
import json
import typing
import urllib.request
from collections.abc import Mapping, Sequence
from typing import Any

import pydantic

from credax._core.checks import InputError, check_choice, check_url
from credax._core.environment import import_extra
from credax._core.functions import Function, find_function, finished

_SCHEMA_TIMEOUT = 30

Result = tuple[dict[str, Any], float | None, bool]  # The fields, reward and `done`.


class OpenEnv:
    """An environment of `credax[openenv]`. `info` has the observation's fields.

    Args:
        env: A server's URL, or an `Environment` class or its `module:name`.
        action_field: The field of the action that takes the policy's text. By default
            it is the only one that needs a value.
        action_values: Fixed values for the action's other fields.
        observation_fields: Those that the policy reads; by default all but the legal
            actions. Several are shown as lines of `name: value`.
        legal_field: The observation's list of legal actions, if it has one.
        **options: For the class, or for a server's `GenericEnvClient`.
    """

    reusable = True

    def __init__(
        self,
        env: str | Function,
        action_field: str = "",
        action_values: Mapping[str, Any] | None = None,
        observation_fields: Sequence[str] = (),
        legal_field: str = "legal_actions",
        **options: Any,
    ):
        is_url = isinstance(env, str) and "://" in env
        self._env = _Remote(str(env), options) if is_url else _Local(env, options)
        self._values = dict(action_values or {})
        self._field = _text_field(self._env.action_schema, action_field, self._values)
        shown = observation_fields
        self._shown = [shown] if isinstance(shown, str) else list(shown)
        self._legal_field = legal_field

    def reset(self, seed: int) -> tuple[str, dict[str, Any]]:
        fields, *_ = self._env.reset(int(seed))
        return self._observe(fields)

    def step(self, action: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        """Text that does not fit the field's type wastes the turn."""
        result = self._env.step(self._values | {self._field: action})
        if result is None:
            return f"Invalid action.\n{self._text}", 0.0, False, False, self._info
        fields, reward, done = result
        text, info = self._observe(fields)
        return text, float(reward or 0), done, False, info

    def close(self) -> None:
        self._env.close()

    def _observe(self, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        info = (fields.pop("metadata", None) or {}) | fields
        if (legal := info.get(self._legal_field)) is not None:
            info["admissible_actions"] = [str(x) for x in legal]
        for name in self._shown:
            check_choice("observation field", name, info)
        names = self._shown or [x for x in fields if x != self._legal_field]
        lines = (
            f"{name}: " * (len(names) > 1) + _as_text(info[name])
            for name in names
            if info[name] is not None
        )
        self._text, self._info = "\n".join(lines), info
        return self._text, info


class _Local:
    """An `Environment` that is called as OpenEnv's server would call it."""

    def __init__(self, make: str | Function, options: dict[str, Any]):
        self._base = import_extra("openenv.core", "openenv").Environment
        self._env = find_function("env", make)(**options)
        if not isinstance(self._env, self._base):
            kind = type(self._env).__name__
            raise InputError(f"env must make an OpenEnv Environment, got a {kind}")
        step = self._method("step")
        parameter = next(iter(inspect.signature(step).parameters))
        self._action: Any = typing.get_type_hints(step).get(parameter, object)
        if not hasattr(self._action, "model_json_schema"):
            raise InputError(
                f"annotate {step.__qualname__}'s {parameter} with its Action class"
            )
        self.action_schema = self._action.model_json_schema()

    def reset(self, seed: int) -> Result:
        reset = self._method("reset")
        parameters = inspect.signature(reset).parameters.values()
        seeded = any(x.name == "seed" or x.kind is x.VAR_KEYWORD for x in parameters)
        return self._result(reset(seed=seed) if seeded else reset())

    def step(self, values: dict[str, Any]) -> Result | None:
        try:
            action = self._action.model_validate(values)
        except pydantic.ValidationError:
            return None
        return self._result(self._method("step")(action))

    def close(self) -> None:
        finished(self._env.close())

    def _method(self, name: str) -> Function:
        """The asynchronous one, if the environment has its own."""
        twin = f"{name}_async"
        is_inherited = getattr(type(self._env), twin) is getattr(self._base, twin)
        return getattr(self._env, name if is_inherited else twin)

    def _result(self, pending: Any) -> Result:
        fields = finished(pending).model_dump(mode="json")
        return fields, fields.pop("reward"), fields.pop("done")


class _Remote:
    """One session on a server. The client connects on its first call."""

    def __init__(self, url: str, options: dict[str, Any]):
        check_url("env", url)
        client = import_extra("openenv.core", "openenv").GenericEnvClient
        try:
            page = f"{url.rstrip('/')}/schema"
            with urllib.request.urlopen(page, timeout=_SCHEMA_TIMEOUT) as response:
                self.action_schema = json.load(response)["action"]
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"no OpenEnv server answers at {url}: {error}") from error
        self._client = client(url, **options).sync()

    def reset(self, seed: int) -> Result:
        result = self._client.reset(seed=seed)
        return result.observation, result.reward, result.done

    def step(self, values: dict[str, Any]) -> Result | None:
        try:
            result = self._client.step(values)
        except RuntimeError as error:  # The client has no other type for this.
            if "VALIDATION_ERROR" in str(error):
                return None
            raise
        return result.observation, result.reward, result.done

    def close(self) -> None:
        self._client.close()


def _text_field(schema: dict[str, Any], given: str, fixed: Mapping[str, Any]) -> str:
    """Checked at the start, since a wrong name would make every action invalid."""
    fields = schema["properties"]
    for name in filter(None, [given, *fixed]):
        check_choice("action field", name, fields)
    needed = [x for x in schema.get("required", ()) if x not in fixed]
    free = [x for x in fields if x not in {*fixed, "metadata"}]
    chosen = {given, *needed} - {""} or set(free)
    if len(chosen) != 1:
        raise InputError(
            f"the action has the fields {', '.join(free)}; name the one that takes the "
            "text as action_field, and give any others that it needs in action_values"
        )
    return chosen.pop()


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
