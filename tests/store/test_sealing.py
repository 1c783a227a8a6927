import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

from gateway.config.schema import Config
from gateway.store.sealing import KEY_FILE, Sealer, load_sealer

OLD, NEW = "old-key-" * 4, "new-key-" * 4


def config(**more):
    return Config.model_validate({"auth": {"anonymous": True}, "agents": {"a": {"url": "http://127.0.0.1:1"}}, **more})


def test_what_is_sealed_opens_only_with_its_key_and_for_its_purpose():
    sealed = Sealer([OLD]).seal(b"the answer", b"here")
    assert b"answer" not in sealed and Sealer([OLD]).open(sealed, b"here") == b"the answer"
    assert Sealer([NEW]).open(sealed, b"here") is None
    assert Sealer([OLD]).open(sealed, b"elsewhere") is None
    assert [Sealer([OLD]).open(sealed[:size], b"here") for size in range(len(sealed))] == [None] * len(sealed)


def test_a_list_seals_with_its_first_key_and_opens_with_any():
    before, during, after = (load_sealer(config(store_key=it), None) for it in (OLD, [NEW, OLD], NEW))
    assert during.open(before.seal(b"old", b""), b"") == b"old"
    assert after.open(during.seal(b"new", b""), b"") == b"new"


def test_processes_that_share_a_folder_generate_one_private_key(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        sealers = list(pool.map(lambda _: load_sealer(config(), tmp_path), range(8)))
    assert {it.open(sealers[0].seal(b"same", b""), b"") for it in sealers} == {b"same"}
    [file] = tmp_path.iterdir()
    assert (file.name, stat.S_IMODE(file.stat().st_mode)) == (KEY_FILE, 0o600)


def test_what_a_generated_key_has_sealed_still_opens_once_store_key_is_set(tmp_path):
    before, after = load_sealer(config(), tmp_path), load_sealer(config(store_key=NEW), tmp_path)
    assert after.open(before.seal(b"old", b""), b"") == b"old"
    assert before.open(after.seal(b"new", b""), b"") is None


def test_redis_gets_no_generated_key(tmp_path):
    assert load_sealer(config(redis={"url": "redis://127.0.0.1:1"}), tmp_path) is None


def test_a_short_key_is_refused_without_being_shown():
    with pytest.raises(ValidationError, match="at least 32 characters") as refusal:
        config(store_key="hunter2")
    assert "hunter2" not in str(refusal.value)
