"""From files to a `Config`, and to every problem in them. Nothing here uses the network or echoes a value.

A problem in one agent's entry, or in one file of `agents_dir`, holds back only those agents: they keep the entry of
the last load, or are absent. Each agent is validated apart, and only when it changed, which keeps a reload quick.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gateway.config import missing_secrets, rules
from gateway.config.agent import WILDCARD, Agent, AgentId
from gateway.config.document import Location, section
from gateway.config.files import ConfigError as ConfigError
from gateway.config.files import Problem, YamlFile, in_order, unreadable
from gateway.config.schema import Config
from gateway.config.validation import Fault, validate
from gateway.config.values import Section, Source, list_folder


class _OneAgent(Section):
    agents: dict[AgentId, Agent]


@dataclass(frozen=True, slots=True)
class _Entry:
    """An agent, the file that owns its id, and what it was made from."""

    agent: Agent
    path: Path
    written: str
    files: dict[Path, bytes]


@dataclass(frozen=True)
class Loaded:
    """`problems` held something back. `warnings` are rules that can never match, which are served as they are.

    `stale` are the problems of the settings outside the agents that keep their last value.
    """

    config: Config
    problems: list[Problem]
    warnings: list[Problem]
    stale: list[Problem]
    entries: dict[str, _Entry] = field(repr=False)
    files: dict[Path, YamlFile] = field(repr=False)


def load_config(path: Path, environment: Mapping[str, str] = os.environ, source: Source | None = None) -> Config:
    """The configuration, or a `ConfigError` if any of it would be held back."""
    loaded = load(path, environment, source)
    if loaded.problems:
        raise ConfigError(loaded.problems)
    return loaded.config


def load(
    path: Path, environment: Mapping[str, str] = os.environ, source: Source | None = None, last: Loaded | None = None
) -> Loaded:
    """Every file that it reads is noted in `source`, also when it raises `ConfigError`.

    It raises for any problem in the main file. With a `last` load, a wrong agent or a missing secret is let through.
    """
    return _Load(path, environment, source or Source(path.parent), last).run()


def _host(url: Any) -> str | None:
    match = re.match(r"\s*https?://(\[[^]]+\]|[\w.-]+)", url.lower()) if isinstance(url, str) else None
    return match[1].rstrip(".") if match else None


class _Load:
    def __init__(self, path: Path, environment: Mapping[str, str], source: Source, last: Loaded | None) -> None:
        self._environment, self._source = environment, source
        self._first = last is None
        self._last_config = last.config if last else None
        self._last_entries, self._last_files = (last.entries, last.files) if last else ({}, {})
        self._files: dict[Path, YamlFile] = {}
        self._unread: dict[Path, Problem] = {}  # the files of `agents_dir` that are unusable as a whole
        self._written_in: dict[str, list[YamlFile]] = defaultdict(list)  # by agent id
        self._entries: dict[str, _Entry] = {}
        self._held: dict[str, list[Problem]] = defaultdict(list)  # by agent id or file name
        self._stale: list[Problem] = []
        self._main = self._files[path] = self._read(path, ())
        self._raw = section(self._main.value)

    def run(self) -> Loaded:
        main, raw = self._main, self._raw
        config, fatal = self._validate_settings()
        fatal += [main.problem(*fault) for fault in rules.gateway_faults(raw, extras=self._source.secrets)]
        if isinstance(folder := raw.get("agents_dir"), str):
            fatal += self._read_folder(self._source.folder / os.path.expanduser(folder))

        for file in self._files.values():
            for name in file.agents:
                self._written_in[name].append(file)
        for name, files in self._written_in.items():
            if owner := self._owner(name, files):
                self._build(name, owner)
        self._keep_last_entries()
        # At a start no caller depends on this process yet, so any problem in the main file stops the roll-out.
        refused = self._first and any(it.file == main.path for held in self._held.values() for it in held)
        self._guard_wildcard()

        problems = [*self._stale, *(problem for problems in self._held.values() for problem in problems)]
        if config is None or fatal or refused:
            raise ConfigError(fatal + problems)
        config = config.model_copy(update={"agents": {name: entry.agent for name, entry in self._entries.items()}})
        config.held_back.update({name: "; ".join(map(str, in_order(held))) for name, held in self._held.items()})
        warnings = [self._placed(*fault) for fault in rules.never_matching(config)]
        warnings += [warning for file in self._files.values() for warning in file.warnings]
        return Loaded(config, in_order(problems), in_order(warnings), in_order(self._stale), self._entries, self._files)

    def _validate_settings(self) -> tuple[Config | None, list[Problem]]:
        """The main file without its agents, and the problems that stop the load."""
        main = self._main
        written = self._raw | {"agents": {}} if main.agents else main.value
        config, faults = validate(Config, written, self._source)
        findings = main.findings(None)
        if self._last_config:
            missing = main.unset_variables + [
                (at, main.problem(at, text)) for at, text in faults if missing_secrets.names_a_file(written, at)
            ]
            if settings := {setting for at, _ in missing if (setting := missing_secrets.setting_of(at))}:
                mended = missing_secrets.with_last_values(written, settings, self._last_config)
                config, faults = validate(Config, mended, self._source)
            # A variable under `defaults` holds back the agents that inherit it, in `_build`.
            self._stale = [it for at, it in missing if missing_secrets.setting_of(at) or at[:1] == ("defaults",)]
            findings = [problem for problem in findings if problem not in self._stale]
        return config, [*findings, *(main.problem(*fault) for fault in faults)]

    def _unset_defaults(self, entry: Any) -> list[Problem]:
        """The variables that are not set in the keys which `entry` inherits."""
        inherited = {("defaults", key) for key in section(self._raw.get("defaults")).keys() - section(entry).keys()}
        return [problem for at, problem in self._main.unset_variables if at[:2] in inherited]

    def _read(self, path: Path, root: Location) -> YamlFile:
        last = self._last_files.get(path)
        if last and last.fingerprint == self._source.note(path):
            return last
        return YamlFile(path, root, self._environment, self._source)

    def _read_folder(self, folder: Path) -> list[Problem]:
        """Returns the problem that stops a first load."""
        self._source.note(folder)
        try:
            paths = list_folder(folder)
        except (OSError, ValueError) as error:
            problem = self._main.problem(("agents_dir",), unreadable(folder, error).text)
            if self._first:
                return [problem]
            self._held[f"{folder.name}/"].append(problem)
            self._unread = {it.path: problem for it in self._last_entries.values() if it.path != self._main.path}
            return []
        for path in paths:
            if path.name == self._main.path.name and path.resolve() == self._main.path.resolve():
                continue
            try:
                file = self._read(path, ("agents",))
                if not isinstance(file.value, dict):
                    raise ConfigError([file.problem(("agents",), "write each agent's id, with its keys under it")])
                if file.findings(None):
                    raise ConfigError(file.findings(None))
                self._files[path] = file
            except ConfigError as error:
                self._unread[path] = error.problems[0]
                self._hold_file(path, *error.problems)
        return []

    def _hold_file(self, path: Path, *problems: Problem) -> None:
        self._held[f"{path.parent.name}/{path.name}"] += problems

    def _owner(self, name: str, files: list[YamlFile]) -> YamlFile | None:
        """An id stays with the file that had it. A new id in several files goes to the main file, or else to none."""
        last = self._last_entries.get(name)
        paths = [file.path for file in files]
        if last and (last.path in paths or last.path in self._unread):
            winner = last.path
        else:
            winner = paths[0] if len(paths) == 1 else self._main.path
        for file in files:
            if file.path != winner:
                other = winner if winner in (*paths, *self._unread) else next(it for it in paths if it != file.path)
                problem = file.problem(("agents", name), f"is also in {other}; keep one")
                self._hold_file(file.path, problem)
                if winner not in paths:
                    self._held[name].append(problem)
        return self._files[winner] if winner in paths else None

    def _build(self, name: str, file: YamlFile) -> None:
        """Adds the agent, or holds it back. The last load's is reused if neither its keys nor its files changed."""
        raw = self._with_defaults(file.agents[name])
        written, last = repr(raw), self._last_entries.get(name)
        faults: list[Fault] = []
        entry: _Entry | None
        if last and last.written == written and all(self._source.note(it) == was for it, was in last.files.items()):
            entry = last if last.path == file.path else replace(last, path=file.path)
        else:
            source = replace(self._source, files={})
            built, faults = validate(_OneAgent, {"agents": {name: raw}}, source)
            entry = _Entry(built.agents[name], file.path, written, source.files) if built else None
        faults += rules.agent_faults(name, section(raw), section(self._raw.get("auth")), extras=self._source.secrets)
        findings = [*file.findings(name), *self._unset_defaults(file.agents[name])]
        if problems := [*findings, *(self._placed(*fault, file) for fault in faults)]:
            self._held[name] += problems
        elif entry:
            self._entries[name] = entry

    def _with_defaults(self, entry: Any) -> Any:
        return section(self._raw.get("defaults")) | entry if isinstance(entry, dict) else entry

    def _placed(self, location: Location, text: str, file: YamlFile | None = None) -> Problem:
        """A problem at the place where its value is written, which may be `defaults`."""
        if location[0] != "agents":
            return self._main.problem(location, text)
        file = file or self._files.get(self._entries[str(location[1])].path, self._main)
        if len(location) > 2 and not file.has(location[:3]) and self._main.has(("defaults", location[2])):
            return self._main.problem(("defaults", *location[2:]), text)
        return file.problem(location, text)

    def _keep_last_entries(self) -> None:
        """An agent that is held back, or whose file is unusable, goes on with the entry of the last load."""
        # An entry that is indented too far becomes a key of another, which must not count as its removal.
        misplaced = {
            (file.path, key): self._held[name][0]
            for name in self._held.keys() & self._written_in.keys()
            for file in self._written_in[name]
            for key in section(file.agents[name]).keys() - Agent.model_fields.keys()
        }
        for name, last in self._last_entries.items():
            if name not in self._entries:
                if problem := self._unread.get(last.path) or misplaced.get((last.path, name)):
                    self._held[name].append(problem)
                if name in self._held:
                    self._entries[name] = last

    def _guard_wildcard(self) -> None:
        """Holds back a new `"*"` that could reach a held-back agent's upstream, and so bypass that agent's rules."""
        wildcard = self._entries.get(WILDCARD)
        if wildcard and WILDCARD not in self._last_entries:
            known = {entry.path for entry in self._last_entries.values()}
            unknown = [problem for path, problem in self._unread.items() if path not in known]
            if waits_for := [*unknown, *self._absent_at(_host(wildcard.agent.url))]:
                self._held[WILDCARD] += waits_for
                del self._entries[WILDCARD]

    def _absent_at(self, host: str | None) -> Iterator[Problem]:
        """The problems of the agents that are not served, and whose upstream may be at `host`."""
        for name in self._written_in.keys() - self._entries.keys():
            urls = (section(self._with_defaults(file.agents[name])).get("url") for file in self._written_in[name])
            if any(_host(url) in (None, host) for url in urls):
                yield from self._held[name]
