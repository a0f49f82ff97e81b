"""This module recognises the regular expressions that JavaScript compiles in its Unicode mode.

That mode refuses much that other languages take, such as `\\_`, `(?i)` and a lone `{`. Only the
common syntax is known here. A server's pattern is never compiled, since that can take very long.
"""

import re

_PROPERTY = r"\\[pP]\{(?:[LMNPSZC]|L[ultmo]|N[dlo])\}"
_SET = rf"\\[dDsSwW]|{_PROPERTY}"
_CODE = r"\\x[0-9a-fA-F]{2}|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}"
_ESCAPED = rf"{_CODE}|\\[fnrtv^$\\.*+?()\[\]{{}}|/]"
_MEMBER = rf"{_ESCAPED}|\\-|[^\\\]]"
_CLASS_PART = re.compile(rf"(?P<low>{_SET}|{_MEMBER})(?:-(?P<high>{_SET}|{_MEMBER}))?")
_TOKEN = re.compile(
    rf"(?P<atom>{_SET}|{_ESCAPED}|[^\\^$*+?()\[\]{{}}|])"
    r"|\[\^?+(?P<members>(?:\\.|[^\\\]])*+)\]"
    r"|(?P<repeat>[*+?]|\{(?P<least>[0-9]{1,6})(?:,(?P<most>[0-9]{1,6})?)?\})\??"
    r"|(?P<look>\(\?<?[=!])|(?P<group>\((?:\?:)?)|(?P<close>\))|[|^$]|\\[bB]"
)
_CONTROLS = {"f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_MAX_LENGTH = 4096


def is_portable(pattern: str) -> bool:
    if len(pattern) > _MAX_LENGTH:
        return False
    open_groups: list[bool] = []  # Each says whether its group may be repeated.
    may_repeat = False
    position = 0
    while position < len(pattern):
        token = _TOKEN.match(pattern, position)
        if token is None:
            return False
        position = token.end()
        if token["repeat"]:
            is_reversed = token["most"] and int(token["most"]) < int(token["least"])
            if is_reversed or not may_repeat:
                return False
        if token["members"] and not _is_valid_class(token["members"]):
            return False
        may_repeat = token["atom"] is not None or token["members"] is not None
        if token["look"] or token["group"]:
            open_groups.append(bool(token["group"]))
        elif token["close"]:
            if not open_groups:
                return False
            may_repeat = open_groups.pop()
    return not open_groups


def _is_valid_class(members: str) -> bool:
    position = 0
    while position < len(members):
        part = _CLASS_PART.match(members, position)
        if part is None:
            return False
        position = part.end()
        if part["high"]:
            low, high = _character(part["low"]), _character(part["high"])
            if low is None or high is None or low > high:
                return False
    return True


def _character(member: str) -> str | None:
    """Return the character that a member of a class stands for, or None if it is a set."""
    if len(member) == 1:
        return member
    if re.fullmatch(_SET, member):
        return None
    if re.fullmatch(_CODE, member):
        return chr(int(member[2:], 16))
    return _CONTROLS.get(member[1], member[1])
