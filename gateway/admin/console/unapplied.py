"""What the configuration's files say that is not in force, apart from the agents' entries that are held back."""

from msgspec import Struct, field


class Unapplied(Struct):
    """Each list is empty while all is well. As in the log, a problem never quotes a value from a file."""

    failed: list[str] = field(default_factory=list)  # the problems that made the latest reload fail as a whole
    missing_secrets: list[str] = field(default_factory=list)  # the problems of settings that keep their last value
    need_restart: list[str] = field(default_factory=list)  # keys
