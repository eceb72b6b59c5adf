"""Declares each option once, with its type, default, check and explanation.

The options of a function are the fields of a dataclass. From it come the checks, the signature that editors and type
checkers see, the text of `help()`, and the flags of the command.
"""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import MISSING, Field, dataclass, fields
from functools import wraps
from typing import Annotated, Any, Concatenate, Literal, NamedTuple, ParamSpec, TypeVar, get_args, get_origin, overload

from cropfeed import checks
from cropfeed.errors import Error
from cropfeed.messages import option

P = ParamSpec("P")
Result = TypeVar("Result")
First = TypeVar("First")
Second = TypeVar("Second")
Third = TypeVar("Third")


@dataclass(frozen=True)
class Option:
    """Describes a field, as in `seed: Annotated[int, Option("Decides the order.", checks.whole_number)] = 0`."""

    help: str
    check: Callable[[str, Any], Any] | None = None
    """Takes the option's name and value, and returns the value to keep. `bool` and `Literal` types need none."""


class Declared(NamedTuple):
    """What a dataclass says about one of its options."""

    type: Any
    default: Any
    about: Any
    """The `Option`, or an instance of a subclass."""

    @property
    def choices(self) -> tuple[Any, ...]:
        parts = (self.type, *get_args(self.type))
        return tuple(choice for part in parts if get_origin(part) is Literal for choice in get_args(part))

    @property
    def takes_none(self) -> bool:
        """None is then a value of its own, such as `epochs=None`, and not a way to ask for the default."""
        return type(None) in get_args(self.type)

    def checked(self, name: str, value: Any) -> Any:
        if value is None and self.takes_none:
            return None
        if self.about.check:
            return self.about.check(name, value)
        if self.type is bool:
            return checks.flag(name, value)
        return checks.one_of(name, value, self.choices) if self.choices else value


def declared_options(options_class: type[Any]) -> dict[str, Declared]:
    def declared(field: Field[Any]) -> Declared:
        assert get_origin(field.type) is Annotated
        kind, about = get_args(field.type)
        return Declared(kind, field.default, about)

    return {field.name: declared(field) for field in fields(options_class)}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The base of the dataclasses of options. Making one checks every value that is not the default."""

    def __post_init__(self) -> None:
        for name, declared in declared_options(type(self)).items():
            if (value := getattr(self, name)) is not declared.default:
                object.__setattr__(self, name, declared.checked(option(name), value))

    @classmethod
    def refuse_unknown(cls, name: str, value: Any) -> None:
        """Is called for a name that is not an option. If it returns, the value is ignored."""
        known = declared_options(cls)
        raise Error(
            f"There is no option {name!r}.{checks.suggestion(name, known)} The options are: {', '.join(known)}."
        )


@overload
def takes_options(
    options_class: Callable[P, Options], after: Literal[1] = 1
) -> Callable[[Callable[Concatenate[First, ...], Result]], Callable[Concatenate[First, P], Result]]: ...


@overload
def takes_options(
    options_class: Callable[P, Options], after: Literal[3]
) -> Callable[
    [Callable[Concatenate[First, Second, Third, ...], Result]], Callable[Concatenate[First, Second, Third, P], Result]
]: ...


def takes_options(options_class: Any, after: int = 1) -> Any:
    """Decorates a function that has `after` parameters and then `**options`, which are the fields of a dataclass.

    Type checkers and `help()` then show the options. Jedi finds them only if the function passes `**options` on to the
    dataclass, directly or through other functions. None gives an option its default, unless its type has None.
    """
    known = declared_options(options_class)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(function)
        leading = list(signature.parameters.values())[:after]

        @wraps(function)
        def call(*arguments: Any, **given: Any) -> Any:
            by_name = {one.name: given.pop(one.name) for one in leading if one.name in given}
            return function(*arguments, **by_name, **_without_defaults(options_class, given))

        parameters = [_parameter(name, declared) for name, declared in known.items()]
        call.__signature__ = signature.replace(parameters=leading + parameters)  # type: ignore[attr-defined]
        entries = (
            textwrap.fill(f"{name}: {one.about.help}", 100, subsequent_indent="    ") for name, one in known.items()
        )
        call.__doc__ = f"{inspect.getdoc(function)}\n\nOptions:\n" + textwrap.indent("\n".join(entries), "    ")
        return call

    return decorate


def _parameter(name: str, declared: Declared) -> inspect.Parameter:
    default = inspect.Parameter.empty if declared.default is MISSING else declared.default
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=declared.type)


def _without_defaults(options_class: type[Options], given: dict[str, Any]) -> dict[str, Any]:
    known = declared_options(options_class)
    for name in given.keys() - known.keys():
        options_class.refuse_unknown(name, given[name])
    for name, declared in known.items():
        if declared.default is MISSING and name not in given:
            raise Error(f"The option {name} is required. {declared.about.help}")
    return {
        name: given[name]
        for name, declared in known.items()
        if name in given and (given[name] is not None or declared.takes_none or declared.default is MISSING)
    }
