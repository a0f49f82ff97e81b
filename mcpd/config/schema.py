"""This module checks parsed TOML against a Section. It names each wrong key, with a fix."""

import re
from collections.abc import Iterator
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin

import msgspec

from mcpd.base.errors import Code
from mcpd.config.values import Key, Section

_TOML_TERMS = {"str": "text", "int": "a whole number", "bool": "true or false", "float": "a number"}
_TOML_TERMS |= {"array": "a list", "object": "a table"}

T = TypeVar("T")


class Fault(NamedTuple):
    key: Key
    cause: str
    fix: str
    code: Code = Code.BAD_CONFIG


def convert(value: object, kind: type[T]) -> T:
    return msgspec.convert(value, kind, dec_hook=lambda custom, raw: custom.parse(raw))


def faults(section: type[Section], table: dict[str, Any]) -> list[Fault]:
    return list(_check_table(section, table, ()))


def _check_table(section: type[Section], table: object, at: Key) -> Iterator[Fault]:
    if not isinstance(table, dict):
        yield Fault(at, f'"{at[-1]}" must be a table', f"put its keys under [{_dotted(at)}]")
        return
    fields = {field.name: field for field in msgspec.structs.fields(section)}
    for name, value in table.items():
        if name in fields:
            yield from _check_value(fields[name].type, value, (*at, name))
        else:
            fix = _fix_for_unknown(name, section, at)
            yield Fault((*at, name), f'unknown key "{name}"{_within(at)}', fix)
    for name, field in fields.items():
        if field.required and name not in table:
            fix = f"add {name} = {_example(field.type)}"
            yield Fault(at, f'the key "{name}" is missing{_within(at)}', fix)


def _check_value(kind: Any, value: object, at: Key) -> Iterator[Fault]:
    section = _section_of(kind)
    if section:
        yield from _check_table(section, value, at)
    elif get_origin(kind) is dict:
        if not isinstance(value, dict):
            yield from _check_table(Section, value, at)
            return
        for name, entry in value.items():
            yield from _check_value(get_args(kind)[1], entry, (*at, name))
    else:
        try:
            convert(value, kind)
        except msgspec.ValidationError as error:
            cause = f'bad value for "{at[-1]}"{_within(at[:-1])}: {_in_toml_terms(str(error))}'
            yield Fault(at, cause, f"write, for example, {at[-1]} = {_example(kind)}")


def _section_of(kind: Any) -> type[Section] | None:
    inner = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    return inner if isinstance(inner, type) and issubclass(inner, Section) else None


def _fix_for_unknown(name: str, section: type[Section], at: Key) -> str:
    fields = msgspec.structs.fields(section)
    if name in section.MISPLACED:
        return section.MISPLACED[name]
    for field in fields:
        inner = _section_of(field.type)
        if inner and name in inner.__struct_fields__:
            return f"move it under [{field.name}]"
    import difflib  # A valid file never needs it.

    known = [field.name for field in fields]
    near = difflib.get_close_matches(name.lower(), known, n=1)
    if near:
        return f'rename the key to "{near[0]}"'
    elsewhere = ", or move it above the first [table]" if at else ""
    return f"remove it{elsewhere}; the keys here are {', '.join(known)}"


def _example(kind: Any) -> str:
    if get_origin(kind) is Annotated:
        return str(kind.__metadata__[-1].examples[0])
    choices = kind if get_origin(kind) is Literal else get_args(kind)[0]
    return " or ".join(f'"{choice}"' for choice in get_args(choices))


def _in_toml_terms(message: str) -> str:
    message = re.sub(r" \| null| - at `.*", "", message).replace("enum value", "choice")
    message = re.sub(r"matching regex.*", "without a NUL character", message)
    message = re.sub(r"`(.*?)`", lambda found: _terms(found[1]), message)
    return message[0].lower() + message[1:]


def _terms(types: str) -> str:
    return " or ".join(_TOML_TERMS.get(name, name) for name in types.split(" | "))


def _dotted(at: Key) -> str:
    return ".".join(map(str, at))


def _within(at: Key) -> str:
    return f" in [{_dotted(at)}]" if at else ""
