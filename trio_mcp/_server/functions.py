"""The author's functions: what their signatures and docstrings say, and how they are called."""

import functools
import inspect
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Annotated, Any, get_origin, get_type_hints

import msgspec
import trio
from msgspec import Raw
from msgspec.structs import asdict

from .._errors import ToolError
from .._protocol.base import JsonObject
from .._protocol.schemas import Schema
from .._text import excerpt
from .._wire.codec import PLAIN
from .annotations import Types, alternatives, is_pydantic_field, translate_metadata, without_metadata
from .context import Context
from .fitting import fit

_PARAMETER_SECTION = re.compile(
    r"^(?:(?P<GOOGLE>(?:Args|Arguments|Parameters|Params):$)|(?P<NUMPYDOC>Parameters\n-+$)"
    r"|(?P<REST>:param )|(?P<EPYDOC>@param ))",
    re.MULTILINE,
)


def _read_docstring(text: str) -> tuple[str | None, dict[str, str]]:
    """The docstring without its parameters, and the description of each of those."""
    if section := _PARAMETER_SECTION.search(text):
        import docstring_parser  # slow to import, and most docstrings do not need it

        with suppress(docstring_parser.ParseError):
            # The parser dedents, and would take a section on the first line for prose.
            parsed = docstring_parser.parse(
                "\n" + text, docstring_parser.DocstringStyle[str(section.lastgroup)]
            )
            described = {item.arg_name: item.description for item in parsed.params if item.description}
            parsed.meta = [item for item in parsed.meta if item not in parsed.params]
            return docstring_parser.compose(parsed).strip() or None, described
    return text or None, {}


class Function:
    """A sync or async function that may take a `Context`.

    Attributes:
        parameters: Those that a caller provides.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = inner = function
        while isinstance(inner, functools.partial):
            inner = inner.func
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        body = inner if inspect.isroutine(inner) else type(inner).__call__
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise TypeError(f"{self.name}() is a generator: return the result, and use ctx.progress")
        self._is_async = inspect.iscoroutinefunction(body)
        self._namespace = getattr(inspect.unwrap(body), "__globals__", {})
        self.description, self.described = _read_docstring(inspect.getdoc(inner) or "")

        signature = inspect.signature(function)
        self._returns = signature.return_annotation
        self.context_name: str | None = None
        self.parameters: dict[str, inspect.Parameter] = {}
        # What `partial` has bound is the author's, and no caller may replace it.
        bound = function.keywords if isinstance(function, functools.partial) else {}
        for name, parameter in signature.parameters.items():
            if name in bound:
                continue
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise self.unservable(name, "it cannot be passed by name")
            annotation = self._resolve(name, parameter.annotation)
            kinds = map(without_metadata, alternatives(annotation))
            if any((get_origin(kind) or kind) is Context for kind in kinds):
                self.context_name = name
            else:
                self.parameters[name] = parameter.replace(annotation=annotation)

    @property
    def returns(self) -> Any:
        return self._resolve("return", self._returns)

    def _resolve(self, name: str, annotation: Any) -> Any:
        if annotation is inspect.Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={name: annotation})
        try:
            return get_type_hints(holder, self._namespace, include_extras=True)[name]
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise self.unservable(name, error) from None

    def unservable(self, name: str, cause: object) -> TypeError:
        what = "the return type" if name == "return" else f"parameter {name!r}"
        return TypeError(f"cannot serve {what} of {self.name}(): {cause}")

    def call(self, ctx: Context, arguments: dict[str, Any]) -> Awaitable[Any]:
        if self.context_name is not None:
            arguments[self.context_name] = ctx
        if self._is_async:
            return self._function(**arguments)  # type: ignore[no-any-return]
        return self._call_in_thread(ctx, arguments)

    async def _call_in_thread(self, ctx: Context, arguments: dict[str, Any]) -> Any:
        # Nothing can stop a thread, and waiting for it would hold up cancellation and shutdown.
        (result,) = await trio.to_thread.run_sync(
            lambda: [self._function(**arguments)],  # Trio would refuse a bare coroutine
            thread_name=self.name,
            abandon_on_cancel=True,
            limiter=ctx._era.core.thread_limiter,
        )
        return await result if inspect.isawaitable(result) else result


class BadArguments(ToolError):
    def __init__(self, problem: object, schema: JsonObject) -> None:
        names = ", ".join(schema.get("properties", ()))
        expected = f"The parameters are: {names}." if names else "There are no parameters."
        super().__init__(f"Invalid arguments: {excerpt(str(problem), 1000)}. {expected}")


class TypedArguments:
    """Reads arguments as the function's annotations say."""

    def __init__(self, function: Function, types: Types, *, allow_unknown: bool = False) -> None:
        self._types = types
        fields = [self._field(function, parameter) for parameter in function.parameters.values()]
        try:
            self._struct, self.schema = self._compile(fields, allow_unknown)
        except (TypeError, ValueError, NameError):
            for field in fields:
                try:
                    self._compile([field], allow_unknown)
                except (TypeError, ValueError, NameError) as error:
                    raise function.unservable(field[0], error) from None
            raise
        del self.schema["title"]
        if not self.schema["required"]:
            del self.schema["required"]
        for name, rule in self.schema["properties"].items():
            if name in function.described:
                rule.setdefault("description", function.described[name])
            default = function.parameters[name].default
            default = default.default if is_pydantic_field(default) else default
            if default is not None and name not in self.schema.get("required", ()):
                with suppress(TypeError, ValueError):
                    rule["default"] = PLAIN.decode(types.encode(default))

    @staticmethod
    def _field(function: Function, parameter: inspect.Parameter) -> tuple[str, Any, Any]:
        name, annotation, default = parameter.name, parameter.annotation, parameter.default
        if parameter.kind is parameter.VAR_KEYWORD:
            raise function.unservable(name, "only a tool with an input_schema can take any keyword")
        if is_pydantic_field(default):
            annotation = Annotated[annotation, default]
            factory = functools.partial(default.get_default, call_default_factory=True)
            field = msgspec.field() if default.is_required() else msgspec.field(default_factory=factory)
        elif default is parameter.empty:
            field = msgspec.field()
        else:
            field = msgspec.field(default_factory=lambda: default)
        try:
            return name, translate_metadata(annotation), field
        except (TypeError, ValueError) as error:
            raise function.unservable(name, error) from None

    def _compile(self, fields: list[tuple[str, Any, Any]], allow_unknown: bool) -> tuple[Any, JsonObject]:
        struct = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=not allow_unknown)
        msgspec.json.Decoder(struct)
        return struct, self._types.schema(struct)[0]

    def read(self, data: Raw | bytes) -> dict[str, Any]:
        try:
            try:
                return asdict(self._types.decode(data, self._struct))
            except msgspec.ValidationError:
                fitted = fit(PLAIN.decode(data), self.schema, self.schema)
                return asdict(
                    self._types.decode(PLAIN.encode({} if fitted is None else fitted), self._struct)
                )
        except (ValueError, RecursionError) as error:
            raise BadArguments(error, self.schema) from None


class SchemaArguments:
    """Checks arguments against a schema that the author wrote, and leaves them plain JSON values."""

    def __init__(self, function: Function, schema: JsonObject) -> None:
        self.schema = schema
        self._check = Schema(schema)
        self._signature = inspect.Signature(list(function.parameters.values()))
        for name, parameter in function.parameters.items():
            needed = parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
            if needed and name not in schema.get("properties", [name]):
                raise function.unservable(name, "input_schema has no such property")

    def read(self, data: Raw | bytes) -> dict[str, Any]:
        try:
            sent = PLAIN.decode(data)
            arguments: dict[str, Any] = fit({} if sent is None else sent, self.schema, self.schema)
            if problem := self._check.problem(arguments):
                raise ValueError(problem)
            self._signature.bind(**arguments)
        except (TypeError, ValueError, RecursionError) as error:
            raise BadArguments(error, self.schema) from None
        return arguments
