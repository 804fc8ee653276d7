"""A model behind an OpenAI-compatible server, as a policy that can be evaluated but not trained."""

import json
import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import requests
from requests.adapters import HTTPAdapter, Retry
from urllib3.exceptions import InvalidHeader

from turnlab.errors import InputError
from turnlab.log import warn_in_report
from turnlab.policies.chat.reply_format import split_reasoning
from turnlab.policies.chat.template import REASONING_FIELDS
from turnlab.policies.chat.window import answers_to, call_message, parts_of, windowed, with_tools_in_prose
from turnlab.policies.config import ContextConfig, EndpointConfig
from turnlab.tool_calls import MALFORMED, MalformedCall, checked_call, with_calls
from turnlab.types import Action, Chat, End, Rollout, with_reasoning

TRANSIENT = (408, 409, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529)  # 52x are Cloudflare's and Anthropic's
MAX_CONNECTION_RETRIES = 4  # fewer than after an error status, since silence is seldom a rate limit
TOO_LONG = re.compile(
    r"context.(length|window|size)|maximum (model )?length|(prompt|input) is too long|input token count.*exceeds",
    re.IGNORECASE,
)
# This matches only within one sentence, since an error may repeat the whole request.
NO_TEMPERATURE = re.compile(
    r"(unsupported|not support|deprecated)[^.,{}]{0,40}temperature"
    r"|temperature[^.,{}]{0,40}(unsupported|not support|deprecated)",
    re.IGNORECASE,
)


class _Retry(Retry):
    def get_retry_after(self, response: Any) -> float | None:
        """Read the `Retry-After` header, which may hold a fraction of seconds. Return None if it is unreadable."""
        given = response.headers.get("Retry-After", "").strip()
        with suppress(InvalidHeader):
            seconds = float(given) if re.fullmatch(r"\d+\.\d+", given) else super().get_retry_after(response)
            return min(seconds or 0, 60) or None  # a server may ask for hours
        return None


def _with_images(message: dict[str, Any]) -> dict[str, Any]:
    parts = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{each}"}} for each in message["images"]]
    text = [{"type": "text", "text": message["content"]}] if message["content"] else []
    return {"role": message["role"], "content": [*parts, *text]}


def _without(fields: dict[str, Any], *names: str) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in names}


def _as_received(ours: dict[str, Any], received: dict[str, Any], context: ContextConfig) -> dict[str, Any]:
    """Return an earlier reply as the server wrote it, since the server may need its ids and signatures back.

    `ours` is the reply as turnlab would write it. It stands in where the action is hidden or its calls were unreadable.
    """
    calls, our_calls = received.get("tool_calls") or [], ours.get("tool_calls", [])
    if not context.actions or len(calls) != len(our_calls) or not (calls or received.get("content")):
        return ours
    message = {"role": "assistant"} | received
    if not calls:
        message.pop("tool_calls", None)  # vLLM writes an empty list, which others refuse
    else:  # a few servers leave out the id
        message["tool_calls"] = [default | call for default, call in zip(our_calls, calls, strict=True)]
    if not context.reasoning:
        message = _without(message, *REASONING_FIELDS) | {"content": ours["content"]}
    return message


def _with_native_calls(reply: str, first: int) -> dict[str, Any]:
    reasoning, content, calls = parts_of(reply)
    message = call_message(reasoning + content, calls, first)
    for call in message.get("tool_calls", ()):
        call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
    return message


def _with_calls(content: str, calls: list[Any]) -> str:
    """Return the reply with the server's tool calls appended, or marked as malformed if they cannot be parsed."""
    try:
        return with_calls(content, map(checked_call, calls)) if calls else content
    except MalformedCall:
        return MALFORMED + json.dumps([call.get("function") for call in calls])


def _action_of(choice: dict[str, Any]) -> Action:
    if str(choice.get("finish_reason")).startswith("content_filter"):
        return Action("the server's content filter withheld a reply", end=End.ENV_FAULT)
    message = choice["message"]
    reasoning, text = split_reasoning(message.get("content") or "")
    apart = next((message[name] for name in REASONING_FIELDS if isinstance(message.get(name), str)), "")
    return Action(
        _with_calls(text, message.get("tool_calls") or []),
        reasoning=reasoning or with_reasoning(apart, ""),
        end=End.OUT_OF_TOKENS if choice.get("finish_reason") == "length" else None,
    )


class EndpointPolicy:
    """A policy behind an endpoint. If the first request fails, that is an error, unless `patient` is set."""

    def __init__(
        self, config: EndpointConfig, context: ContextConfig, max_new_tokens: int, patient: bool = False
    ) -> None:
        self.config, self.context, self.limit = config, context, {"max_tokens": max_new_tokens}
        self.key = os.environ.get(config.key_variable, "").strip()
        self.session, self.answered, self.patient = requests.Session(), patient, patient
        self.refused_fields: set[str] = set()  # the fields of a request that this server does not take
        self._received: WeakKeyDictionary[Rollout, dict[int, dict[str, Any]]] = WeakKeyDictionary()  # messages, by turn
        self.refusal: str | None = None  # why the first request failed
        self.concurrency, self._first = config.concurrency, threading.Lock()
        retry = _Retry(
            config.retries,
            connect=min(config.retries, MAX_CONNECTION_RETRIES),
            read=min(config.retries, MAX_CONNECTION_RETRIES),
            status_forcelist=TRANSIENT,
            allowed_methods=None,
            backoff_factor=1,
            backoff_max=60,
            raise_on_status=False,
        )
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=config.concurrency))

    def act(self, rollouts: Sequence[Rollout], temperature: float) -> list[Action]:
        with self._first:  # one request first, so that a wrong address costs one wait
            if self.refusal:
                raise InputError(self.refusal)
            replies = [] if self.answered else [self._reply(rollouts[0], temperature)]
            if replies and replies[0].end is End.ENV_FAULT and not self.answered:
                self.refusal = replies[0].text
                raise InputError(self.refusal)
            self.answered = True
        with ThreadPoolExecutor(self.config.concurrency) as pool:
            return [*replies, *pool.map(lambda rollout: self._reply(rollout, temperature), rollouts[len(replies) :])]

    def _reply(self, rollout: Rollout, temperature: float) -> Action:
        body = {"model": self.config.model, "temperature": temperature, **rollout.truncation.given()}
        body |= self._conversation(rollout)
        try:
            response = self._post(body | {"seed": rollout.rng.getrandbits(31)})
        except requests.RequestException as error:
            cause = f"{self.config.url} failed, however often it was tried: {error}"
            return Action(self._redacted(cause), end=End.ENV_FAULT)
        said = f"{response.url} answered {response.status_code}: {self._redacted(response.text)[:300]}"
        # On the very first request, a "too long" error more likely means a wrong setting, such as max_new_tokens.
        if response.status_code in (400, 413) and self.answered and not self.patient and TOO_LONG.search(response.text):
            return Action("", end=End.OUT_OF_TOKENS)
        if response.status_code == 400 and "tools" in body and "tool" in response.text:
            said += " If the server cannot parse tool calls, set context.native_tools=false."
        if response.status_code in (400, 413, *TRANSIENT):
            return Action(said, end=End.ENV_FAULT)
        try:
            choice = response.json()["choices"][0]
            action = _action_of(choice)
        except (ValueError, LookupError, TypeError, AttributeError):
            hint = f" The key is read from {self.config.key_variable}." if response.status_code in (401, 403) else ""
            raise InputError(said + hint) from None
        self.answered = True
        self._received.setdefault(rollout, {})[len(rollout.episode.turns)] = choice.get("message") or {}
        return action

    def _conversation(self, rollout: Rollout) -> dict[str, Any]:
        window, tools = windowed(rollout.chat(), self.context), rollout.episode._tools
        is_native = tools and self.context.native_tools is not False
        received, turns, calls_so_far = self._received.get(rollout, {}), count(), 0
        messages: Chat = []
        for message in with_tools_in_prose(window, tools) if tools and not is_native else window:
            if message["role"] == "assistant":
                ours = _with_native_calls(message["content"], calls_so_far) if is_native else message
                messages.append(_as_received(ours, received.get(next(turns), {}), self.context))
                calls_so_far += len(ours.get("tool_calls", ()))
            elif calls_so_far:
                messages += answers_to(messages[-1], message)
            elif message["content"] or message["role"] != "system":
                messages.append(_without(message, "results"))
        messages = [_with_images(each) if each["role"] == "user" and "images" in each else each for each in messages]
        offered = [tool | {"function": _without(tool["function"], "return")} for tool in tools]  # no part of the API
        return {"messages": messages} | ({"tools": offered} if is_native else {})

    def _post(self, body: dict[str, Any]) -> requests.Response:
        limit, body = self.limit, _without(body, *self.refused_fields)
        response = self.session.post(
            f"{str(self.config.url).rstrip('/')}/chat/completions",
            json=body | limit,
            headers={"Authorization": f"Bearer {self.key}"} if self.key else {},
            timeout=self.config.timeout,
            allow_redirects=False,
        )
        if response.status_code == 400 and "max_tokens" in limit and "max_completion_tokens" in response.text:
            self.limit = {"max_completion_tokens": limit["max_tokens"]}  # some models take only the newer name
            return self._post(body)
        if response.status_code == 400 and "temperature" in body and NO_TEMPERATURE.search(response.text):
            if not self.patient and body["temperature"] != 1:
                raise InputError(
                    f"{self.config.model} refuses a temperature of {body['temperature']:g}. To use its default, "
                    "set eval.temperature=1."
                )
            warn_in_report("no_temperature", f"{self.config.model} takes no temperature, so it samples at its default.")
            self.refused_fields.add("temperature")
            return self._post(body)
        if response.status_code in (400, 422) and "seed" in body and "seed" in response.text:
            response = self._post(_without(body, "seed"))
            if response.ok:  # or else the error was about something else, and only repeated the request
                self.refused_fields.add("seed")
        return response

    def _redacted(self, text: str) -> str:
        return text.replace(self.key, "[key]") if self.key else text

    def release(self) -> None:
        self.refusal = None
        self.session.close()
