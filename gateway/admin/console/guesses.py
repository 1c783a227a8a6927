"""The check of `admin.token`, with a limit on wrong guesses.

Past the limit the token is not looked at, so a right guess gets the same answer as a wrong one. A refused try is not
counted, so a block ends a minute after the guesses that caused it. A guesser who never stops cannot lock the operator
out: loopback has its own allowance, and so do browsers that hold the pass which is issued for the right token.
"""

import hashlib
import hmac
import ipaddress
import logging
import secrets
from collections import deque

logger = logging.getLogger(__name__)

WINDOW_SECONDS = 60
PER_SOURCE = 10
OVER_ALL = 100
_LOOPBACK, _PASS_HOLDERS = "loopback", "browsers that were unlocked before"


class TooManyGuesses(Exception):
    def __init__(self, wait: float) -> None:
        self.wait = wait


class Guesses:
    """The wrong guesses at one token. A new token gets a new instance, with no guesses and a new browser pass."""

    def __init__(self, token: str) -> None:
        self.token = token
        self.browser_pass = secrets.token_urlsafe()
        self._wrong: deque[tuple[float, str]] = deque()  # bounded, since only tries within the limits are added

    def is_right(self, guess: str, address: str, browser_pass: str, now: float) -> bool:
        """Raises `TooManyGuesses`."""
        source = _PASS_HOLDERS if _same(browser_pass, self.browser_pass) else _source_of(address)
        if wait := self._wait(source, now):
            raise TooManyGuesses(wait)
        if _same(guess, self.token):
            return True
        self._wrong.append((now, source))
        if self._wait(source, now):
            logger.warning("too many wrong guesses at `admin.token`, the last from %s", source)
        return False

    def _wait(self, source: str, now: float) -> float:
        while self._wrong and self._wrong[0][0] + WINDOW_SECONDS <= now:
            self._wrong.popleft()
        limits = [([at for at, it in self._wrong if it == source], PER_SOURCE)]
        if source not in (_LOOPBACK, _PASS_HOLDERS):
            limits.append(([at for at, _ in self._wrong], OVER_ALL))
        return max(times[-most] + WINDOW_SECONDS - now if len(times) >= most else 0 for times, most in limits)


def _source_of(address: str) -> str:
    """One IPv6 host has a whole /64 to choose its address from."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return "an unknown address"
    if isinstance(parsed, ipaddress.IPv6Address):
        parsed = parsed.ipv4_mapped or parsed
    if parsed.is_loopback:
        return _LOOPBACK
    return str(parsed if parsed.version == 4 else ipaddress.IPv6Network((int(parsed), 64), strict=False))


def _same(shown: str, secret: str) -> bool:
    """Comparing digests keeps the time constant, so it does not reveal even the secret's length."""
    return hmac.compare_digest(*(hashlib.sha256(it.encode(errors="surrogatepass")).digest() for it in (shown, secret)))
