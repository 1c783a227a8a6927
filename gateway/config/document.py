"""YAML as plain values that remember their lines.

Every scalar stays text, so that `1.0`, `no` and `010` mean what the schema says and not what YAML 1.1 guesses.
Only a hook's `with` has no schema, so there unquoted numbers and booleans are read as such.

Values are built from the parser's events, since libyaml's composer would block other threads for a whole file.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import yaml

from gateway.config import standins

Location = tuple[str | int, ...]

# The last two choices match a malformed `${` and a bare `$NAME`. Both are refused: taken as text, a secret would be
# nothing but its variable's name.
_VARIABLE = re.compile(r"\$\$\{|\$\{([A-Za-z_]\w*)(?::-((?:(?!\$\{)[^}])*))?\}|\$\{|^\$[A-Z_][A-Z0-9_]*$")
_SPELLING = "write a variable as ${NAME} or ${NAME:-default}, with none inside another; $${ is a literal ${"
_NUMBER = re.compile(r"[-+]?(0|[1-9](_?[0-9]){0,99})(?P<fraction>(\.[0-9]+)?([eE][-+]?[0-9]+)?)")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_RESOLVER: Any = yaml.resolver.Resolver()
_MAX_DEPTH = 20
_MAX_VALUES = 1_000_000
_MERGE = "takes a section; write * before an anchor's name, as in *common"
_TOO_MUCH = "it nests or repeats itself too much"


def section(value: Any) -> dict[str, Any]:
    """A value that is not yet validated, as a mapping: empty if it is anything else."""
    return value if isinstance(value, dict) else {}


def value_at(raw: Any, location: Location) -> Any:
    """The value at `location` in values that are not yet validated, or None if a key on the way is missing."""
    for step in location:
        raw = raw[step] if isinstance(raw, list) and isinstance(step, int) else section(raw).get(str(step))
    return raw


class Finding(NamedTuple):
    location: Location
    text: str
    line: int


def _wrong(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _events(text: bytes) -> Iterator[Any]:
    """The events of the values in `text`, with each alias replaced by those of its anchor."""
    anchors: dict[str, list[Any]] = {}
    unfinished: list[tuple[str, int, list[Any]]] = []
    depth = count = 0
    for parsed in yaml.parse(text, _LOADER):
        events = [parsed]
        if isinstance(parsed, yaml.AliasEvent):
            if parsed.anchor not in anchors:
                inside = any(name == parsed.anchor for name, _, _ in unfinished)
                raise _wrong(_TOO_MUCH if inside else "an alias has no anchor", parsed)
            events = anchors[str(parsed.anchor)]
        elif isinstance(parsed, yaml.NodeEvent):
            if parsed.anchor:
                unfinished.append((parsed.anchor, depth, []))
        elif not isinstance(parsed, yaml.CollectionEndEvent):
            continue
        for event in events:
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            count += isinstance(event, yaml.NodeEvent)
            if depth > _MAX_DEPTH or count > _MAX_VALUES:
                raise _wrong(_TOO_MUCH, parsed)
            for _, _, recorded in unfinished:
                recorded.append(event)
            yield event
        if unfinished and unfinished[-1][1] == depth:
            name, _, anchors[name] = unfinished.pop()


def _tag(event: Any) -> str:
    return str(
        _RESOLVER.resolve(yaml.ScalarNode, event.value, event.implicit) if event.tag in (None, "!") else event.tag
    )


def _is_hook_option(location: Location) -> bool:
    return "with" in location and any(
        location[at : at + 3 : 2] == ("hooks", "with") and isinstance(location[at + 1], int)
        for at in range(len(location) - 3)
    )


class Document:
    """Raises `yaml.YAMLError` for text that is not YAML; other faults go to `findings`, warnings to `ignored`.

    Locations begin with `root`. A variable that is not set is a fault, unless `use_standins` makes up its value.
    """

    def __init__(
        self,
        text: bytes,
        environment: Mapping[str, str],
        root: Location = (),
        *,
        use_standins: bool = False,
    ) -> None:
        self.findings: list[Finding] = []
        self.ignored: list[Finding] = []
        self.unset: list[Finding] = []  # the findings that are about a variable that is not set
        self.lines: dict[Location, int] = {(): 1, root: 1}
        self._environment, self._root, self._use_standins = environment, root, use_standins
        self._events = _events(text)
        first = next(self._events, None)
        value = None if first is None else self._read(first, root)
        self.value = {} if value is None else value
        for event in self._events:
            if not isinstance(event, yaml.ScalarEvent) or event.value:  # A closing `---` begins an empty document.
                raise _wrong("it holds a second document; remove the `---` between them", event)

    def line(self, location: Location) -> int:
        """The line of `location`, or of the nearest section around it."""
        return next(self.lines[location[:end]] for end in range(len(location), -1, -1) if location[:end] in self.lines)

    def _report(self, location: Location, text: str) -> None:
        self.findings.append(Finding(location, text, self.line(location)))

    def _children(self) -> Iterator[Any]:
        """The first event of each value in the collection that has just begun."""
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _skip(self, event: Any) -> None:
        if isinstance(event, yaml.CollectionStartEvent):
            for child in self._children():
                self._skip(child)

    def _read(self, event: Any, location: Location) -> Any:
        self.lines.setdefault(location, event.start_mark.line + 1)
        if isinstance(event, yaml.SequenceStartEvent):
            return [self._read(item, (*location, index)) for index, item in enumerate(self._children())]
        if isinstance(event, yaml.MappingStartEvent):
            return self._read_mapping(location)
        tag = _tag(event)
        if tag.startswith("!"):
            self._report(location, f"YAML tags are not read; {_SPELLING}")
        if tag.endswith(":null"):
            if location != self._root and not event.value:  # as when a list's last entry is commented out
                self._report(location, "has no value; give it one, such as [] for an empty list, or remove the key")
            return None
        if not (event.style or event.tag) and _is_hook_option(location):
            if tag.endswith(":bool"):
                return event.value.lower() in ("true", "yes", "on")
            if number := _NUMBER.fullmatch(event.value):
                return float(event.value) if number["fraction"] else int(event.value)
        return _VARIABLE.sub(lambda match: self._expand(match, location), event.value)

    def _read_mapping(self, location: Location) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key in self._children():
            self._skip(key)
            line, value = key.start_mark.line + 1, next(self._events)
            if not isinstance(key, yaml.ScalarEvent):
                self.findings.append(Finding(location, "a key must be plain text", line))
                self._skip(value)
            elif key.value == "<<" and not key.style:
                for other in self._children() if isinstance(value, yaml.SequenceStartEvent) else [value]:
                    if isinstance(other, yaml.MappingStartEvent):
                        merged = self._read_mapping(location) | merged
                    elif isinstance(other, yaml.ScalarEvent) and not other.value:
                        self.findings.append(Finding((*location, "<<"), _MERGE, line))
                    else:
                        self.ignored.append(Finding((*location, "<<"), _MERGE, line))
                        self._skip(other)
            elif key.value in mapping:
                first = self.lines[*location, key.value]
                self.findings.append(Finding((*location, key.value), f"is also set on line {first}; keep one", line))
                self._skip(value)
            else:
                self.lines[*location, key.value] = line
                mapping[key.value] = self._read(value, (*location, key.value))
        return merged | mapping

    def _expand(self, match: re.Match[str], location: Location) -> str:
        name, default = match.groups()
        if name is None:
            if match[0] != "$${":
                self._report(location, _SPELLING)
            return "${"
        if default is not None:
            return self._environment.get(name) or default
        if name not in self._environment:
            if self._use_standins:
                return standins.for_variable(name, is_whole_value=match[0] == match.string)
            self._report(location, f"the variable {name} is not set; set it, or write ${{{name}:-default}}")
            self.unset.append(self.findings[-1])
        return self._environment.get(name, "")
