"""Helps to write messages that are right both in Python and on the command line, whatever names they hold."""

import re
import shlex

# Unicode sets these aside for a program's own use.
_START, _MIDDLE, _END = "\ufdd0", "\ufdd1", "\ufdd2"
_OPTION = re.compile(f"{_START}([^{_MIDDLE}]*){_MIDDLE}([^{_END}]*){_END}")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def command_arguments(name: str, value: object) -> list[str]:
    """Gives the arguments that set an option on the command line.

    >>> command_arguments("input", ["a", "b"]), command_arguments("float_range", (0, 1))
    (['--input', 'a', '--input', 'b'], ['--float-range', '0', '1'])
    """
    if value is True:
        return [flag(name)]
    values = list(value) if isinstance(value, tuple | list) else [value]
    if all(isinstance(one, str) for one in values):
        return [word for one in values for word in (flag(name), str(one))]
    return [flag(name), *map(str, values)]


def option(name: str, value: object = None) -> str:
    """Names an option in a message. The result holds both spellings, since the caller is not known yet.

    >>> message = f"Add {option('skip_bad', True)}, or change {option('min_size')}."
    >>> for_python(message), for_command(message)
    ('Add skip_bad=True, or change min_size.', 'Add --skip-bad, or change --min-size.')
    """
    if value is None:
        return f"{_START}{name}{_MIDDLE}{flag(name)}{_END}"
    return f"{_START}{name}={value!r}{_MIDDLE}{shlex.join(command_arguments(name, value))}{_END}"


def for_python(text: str) -> str:
    return _OPTION.sub(r"\1", text)


def for_command(text: str) -> str:
    return _OPTION.sub(r"\2", text)


def printable(text: str) -> str:
    r"""Shows line breaks, other control characters and bytes that are not UTF-8 as escapes.

    >>> print(printable("a\nb"))
    a\nb
    """
    return "".join(letter if letter.isprintable() else _escape(letter) for letter in text)


def _escape(letter: str) -> str:
    return f"\\x{ord(letter) - 0xDC00:02x}" if "\udc80" <= letter <= "\udcff" else ascii(letter)[1:-1]


def size_text(count: float) -> str:
    """Writes a number of bytes with three digits.

    >>> size_text(1_234_567)
    '1.23 MB'
    """
    units = ["bytes", "kB", "MB", "GB", "TB", "PB"]
    while count >= 999.5 and len(units) > 1:
        count, units = count / 1000, units[1:]
    return f"{count:.3g} {units[0]}"
