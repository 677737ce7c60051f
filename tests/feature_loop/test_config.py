import msgspec
import pytest

from feature_loop.config import Config, load_config, override
from feature_loop.errors import UsageError

CLEAN = "gates:\n  lint: ruff check\n  test: pytest\nlimits:\n  timeout_minutes: 0.5\n"


def load(folder, content):
    (folder / "ralph.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(folder)


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "gates:\n#  test: pytest\nagent:\n"])
def test_an_empty_file_or_section_means_the_defaults(tmp_path, content):
    assert load(tmp_path, content) == Config()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(" ", "\xa0"),
        f"---\n{CLEAN}\n\n",
    ],
)
def test_a_file_as_editors_save_it_reads_like_a_clean_one(tmp_path, content):
    config = load(tmp_path, content)

    assert list(config.gates.items()) == [("lint", "ruff check"), ("test", "pytest")]
    assert config.limits.timeout_minutes == 0.5


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("gate: {test: x}", "no key `gate`. Did you mean `gates`?"),
        ("limits: {max_failure: 1}", "no key `limits.max_failure`. Did you mean `max_failures`?"),
        ("loop: {hooks: {files: x}}", "this version has no key `loop.hooks.files`. Did you mean `file`?"),
        ("forge: gitlab", "does not support 'gitlab' for `forge`. It supports: github, local."),
        ("sandbox: {kind: vm}", "does not support 'vm' for `sandbox.kind`"),
        ("agent: {models: {wrap_up: haiku}}", "does not support 'wrap_up' for `agent.models`"),
        ("max_parallel: three", "`max_parallel` has a wrong value"),
        ("max_parallel: 0", "`max_parallel` has a wrong value"),
        ("gates: {test: true}", "Put the value in quotes"),
        ("gates: {test: ' '}", "`gates.test` has blank text"),
        ("gates: [pytest]", "`gates` has a wrong value"),
        ("gates:\n\ttest: x", "line 2"),
        ("gates: {a: x}\ngates: {b: y}", "line 2: the key `gates` appears twice"),
        ("- a", "`key: value`"),
        ("copy: [../secret]", "`copy` must be a path inside the repository"),
        ("features: index.md", "folder of its own"),
        ("setup: café".encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, expected):
    with pytest.raises(UsageError) as refusal:
        load(tmp_path, content)

    assert expected in str(refusal.value)


def test_a_flag_beats_the_file_and_an_absent_flag_does_not(tmp_path):
    config = load(tmp_path, "merge: {auto: true}\nagent: {model: opus}")

    changed = override(config, {"merge.auto": False, "agent.model": None})

    assert (changed.merge.auto, changed.agent.model) == (False, "opus")


def test_settings_read_the_same_after_the_trip_to_a_features_process():
    """The gates' verdicts are remembered by these, so a difference would have each process run them again."""
    settings = Config()
    carried = msgspec.json.decode(msgspec.json.encode(settings), type=Config)

    assert repr(carried.sandbox) == repr(settings.sandbox)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("gates: {a: x, e2e: {run: x, path: [a]}}", "no key `gates.e2e.path`. Did you mean `paths`?"),
        ("gates: {a: x, e2e: {when: landing}}", "`gates.e2e` needs the key `run`"),
        ("gates: {e2e: {run: x, when: merge}}", "'merge' for `gates.e2e.when`. It supports: always, landing."),
        ("gates: {e2e: {run: x, paths: web}}", "`gates.e2e.paths` has a wrong value. Expected `array`, got `str`. Put"),
        ("gates: {e2e: {run: x, paths: [a, ' ']}}", "`gates.e2e.paths[1]` has blank text"),
        ("gates: {a: x, b.c: true}", "`gates.b.c` has a wrong value. Expected `str | object`, got `bool`. Put the"),
        ("gates: {3: x}", "`gates` cannot have the name `3`"),
        ("services: {db: {image: x, port: 1}}", "no key `services.db.port`. Remove it. The keys here are: image, env"),
        ("services: {db: {image: x}, My DB: {image: x}}", "`services` cannot have the name `My DB`. A name must be"),
        ("services: {db: {image: x, env: {A: b, PORT: [1]}}}", "`services.db.env.PORT` has a wrong value"),
        ("services: {db: {image: x, command: [a, 1]}}", "`services.db.command[1]` has a wrong value"),
        ("services: {db: }", "`services.db` has a wrong value"),
        ("verify: {tests: x, minute: 3}", "no key `verify.minute`. Did you mean `minutes`?"),
        ("verify: {minutes: 3}", "`verify` needs the key `tests`"),
        ("statuses: {Done: finished}", "'finished' for `statuses.Done`. It supports: blocked, complete"),
        ("agent: {effort: {review: top}}", "'top' for `agent.effort.review`. It supports: high, low"),
        ("agent: {effort: {revue: low}}", "'revue' for `agent.effort`. It supports: analysis, check"),
    ],
)
def test_a_mistake_in_a_nested_section_names_its_key(tmp_path, text, said):
    with pytest.raises(UsageError) as error:
        load(tmp_path, text)

    assert said in str(error.value)
