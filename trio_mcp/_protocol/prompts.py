"""Prompts, and the completion of their arguments."""

from msgspec import field

from .base import Described, Model, Page, Result, Role, written_list
from .content import Content


class PromptArgument(Model):
    """A string that a prompt takes."""

    name: str
    title: str | None = None
    description: str | None = None
    required: bool = False


class Prompt(Described):
    """A template of messages, for the user to pick."""

    name: str
    arguments: list[PromptArgument] = []


class PromptMessage(Model):
    """One turn of a prompt."""

    role: Role
    content: Content


class GetPromptResult(Result):
    """A prompt, filled in."""

    messages: list[PromptMessage] = field(default_factory=written_list)
    description: str | None = None


class ListPromptsResult(Page):
    """A page of prompts."""

    prompts: list[Prompt] = field(default_factory=written_list)


class Completion(Model):
    """Up to 100 suggestions for an argument, out of `total`."""

    values: list[str] = field(default_factory=written_list)
    total: int | None = None
    has_more: bool = False


class CompleteResult(Result):
    """The answer to `completion/complete`."""

    completion: Completion
