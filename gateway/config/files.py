"""One YAML file of a configuration, and how a problem is reported with its file and line."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from gateway.config.document import Document, Location, section
from gateway.config.values import Source


class Problem(NamedTuple):
    """`line` is 0 and `key` is empty for a problem of a whole file."""

    file: Path
    line: int
    key: str
    text: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else str(self.file)
        return ": ".join(filter(None, (place, self.key, self.text)))


def in_order(problems: Iterable[Problem]) -> list[Problem]:
    """Sorted by file and line. Only a key's first problem is kept, since the others usually follow from it."""
    first: dict[tuple[Path, int, str], Problem] = {}
    for problem in problems:
        first.setdefault(problem[:3], problem)
    return sorted(first.values(), key=lambda problem: problem[:2])


class ConfigError(Exception):
    """Its text has one line per problem."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = in_order(problems)
        super().__init__("\n".join(map(str, self.problems)))


def unreadable(path: Path, error: OSError | ValueError) -> Problem:
    return Problem(path, 0, "", f"cannot be read ({getattr(error, 'strerror', error)}); correct the path")


class YamlFile:
    """Raises `ConfigError` unless `path` holds YAML. `root` is where its content goes in the configuration."""

    def __init__(self, path: Path, root: Location, environment: Mapping[str, str], source: Source) -> None:
        self.path, self._root = path, root
        self.fingerprint = source.note(path)
        try:
            text = path.read_bytes()
            document = Document(text, environment, root, use_standins=not source.secrets)
        except OSError as error:
            raise ConfigError([unreadable(path, error)]) from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = " ".join(filter(None, (error.context, error.problem)))
            advice = "check the indentation (spaces, not tabs), and quote values that hold * : { or #"
            if (at := text.find("\N{NO-BREAK SPACE}".encode())) >= 0:
                advice = f"replace the no-break space on line {len(text[: at + 1].splitlines())}, and {advice}"
            raise ConfigError([Problem(path, line, "", f"is not valid YAML ({problem}); {advice}")]) from None
        except yaml.YAMLError:
            raise ConfigError([Problem(path, 0, "", "is not text; save it as UTF-8")]) from None
        self._document = document
        self.value = document.value
        self.agents: dict[str, Any] = section(self.value if root else section(self.value).get("agents"))
        self._findings: dict[str | int | None, list[Problem]] = defaultdict(list)
        for location, fault, line in document.findings:
            agent = location[1] if location[:1] == ("agents",) and len(location) > 1 else None
            self._findings[agent].append(self.problem(location, fault, line))
        self.unset_variables = [(it.location, self.problem(*it)) for it in document.unset]
        self.warnings = [self.problem(*it) for it in document.ignored]

    def findings(self, agent: str | None) -> list[Problem]:
        """The problems found while parsing one agent's entry or, for None, everything outside the agents."""
        return self._findings.get(agent, [])

    def has(self, location: Location) -> bool:
        return location in self._document.lines

    def problem(self, location: Location, text: str, line: int = 0) -> Problem:
        key = ".".join(map(str, location[len(self._root) :])) or "the file"
        return Problem(self.path, line or self._document.line(location), key if key.isprintable() else ascii(key), text)
