"""The CEL conditions of rules."""

import logging
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from gate_service.core.policy.mistakes import suggest

MAX_CONDITION = 2_000
# The library copies the list at each step of `map` and `filter`: 10,000 items take it seconds.
MAX_MAPPED_VALUES = 1_000

_VARIABLES = {"args", "agent", "user", "role", "tool"}
_TYPES = {"int", "uint", "double", "bool", "string", "bytes", "list", "map", "null_type", "type"}
_BUILT_IN = {
    "size", "contains", "startsWith", "endsWith", "matches", "string", "int", "uint", "double", "bytes",
    "type", "dyn", "timestamp", "duration", "getFullYear", "getMonth", "getDate", "getDayOfMonth",
    "getDayOfWeek", "getDayOfYear", "getHours", "getMinutes", "getSeconds", "getMilliseconds",
}  # fmt: skip
_EXTENSIONS = {
    "lowerAscii", "upperAscii", "trim", "split", "join", "replace", "substring", "indexOf",
    "min", "max", "sum",
}  # fmt: skip

_TEXT_OR_COMMENT = re.compile(
    r"""//[^\n]*|`[^`]*`|[rR][bB]?("{3}|'{3}|"|').*?\1|("{3}|'{3}|"|')(?:\\.|[^\\])*?\2""", re.S
)
_ARGUMENT = re.compile(r"\bargs\b((?:\s*\.\s*[A-Za-z_]\w*\b(?!\s*\())*)")
_BOUND_BY_MACRO = re.compile(r"\.\s*(?:all|exists|exists_one|existsOne|map|filter)\s*\(\s*(\w+)")

# The library logs why a function failed, in words that can quote an argument.
logging.getLogger("cel").addFilter(lambda record: False)


class Condition:
    """`reads` holds the dotted paths under which lies all that it can see of `args`; None means anywhere."""

    def __init__(self, source: str) -> None:
        # The library takes 200 ms to import, which a policy without rules need not pay.
        import cel
        from cel.stdlib import STDLIB_FUNCTIONS

        if len(source) > MAX_CONDITION:
            raise ValueError(f"A condition has at most {MAX_CONDITION} characters. Split the rule.")
        try:
            self._program = cel.compile(source)
        except ValueError as error:
            place = re.search(r"<input>:\d+:(\d+)", str(error))
            near = f" near column {place[1]}" if place else ""
            raise ValueError(
                f"This is not valid CEL{near}. The operators are == != && || ! and in."
            ) from None
        code = _TEXT_OR_COMMENT.sub(lambda found: " " if found[0].startswith("//") else '""', source)
        variables = set(self._program.variables())
        functions = {name for name in self._program.functions() if name[0].isalpha()}
        for name in sorted(variables - _VARIABLES - _TYPES - set(_BOUND_BY_MACRO.findall(code))):
            hint = suggest(name, _VARIABLES)
            raise ValueError(f"Unknown variable `{name}`; an argument is written `args.{name}`.{hint}")
        for name in sorted(functions - _BUILT_IN - _EXTENSIONS):
            raise ValueError(f"Unknown function `{name}`.{suggest(name, _BUILT_IN | _EXTENSIONS)}")

        self.source = source
        paths = {re.sub(r"\s", "", path)[1:] for path in _ARGUMENT.findall(code)}
        self.reads = None if "" in paths else tuple(sorted(paths))
        self._arguments = None if self.reads is None else {path.partition(".")[0] for path in paths}
        self._facts = variables & _VARIABLES - {"args"}
        self._functions = {name: STDLIB_FUNCTIONS[name] for name in functions & _EXTENSIONS}
        self._builds_lists = bool(re.search(r"\.\s*(map|filter)\s*\(", code))
        if self._builds_lists and "split" in functions:
            raise ValueError(
                "`map` and `filter` are too slow for the output of `split`. Use `all` or `exists`."
            )

    def holds(self, args: Mapping[str, Any], facts: Mapping[str, str | None]) -> bool:
        """Raises ValueError, with none of the library's words, unless the answer is a clear yes or no."""
        if self._arguments is not None:
            args = {name: args[name] for name in self._arguments if name in args}
        context = {"args": args, **self._functions}
        for name in self._facts:
            context[name] = facts[name]
        if _count_values(args) > MAX_MAPPED_VALUES and self._builds_lists:
            raise ValueError(f"`map` and `filter` take arguments of at most {MAX_MAPPED_VALUES:,} values")
        try:
            result = self._program.execute(context)
        except (KeyError, IndexError):
            raise ValueError("an argument that it reads is missing") from None
        except Exception:
            raise ValueError("an argument has the wrong type or is out of range") from None
        if not isinstance(result, bool):
            raise ValueError("its result is neither true nor false")
        return result


compile_condition = lru_cache(maxsize=4096)(Condition)


def _count_values(value: Any) -> int:
    if isinstance(value, (dict, list)):
        return 1 + sum(map(_count_values, value.values() if isinstance(value, dict) else value))
    # The library would round a longer integer to a float, and so call different ids equal.
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ValueError("an integer has more than 64 bits")
    return 1
