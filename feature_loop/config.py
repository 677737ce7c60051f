"""ralph.yaml, and the settings that a run hands to its feature loops."""

import re
import shlex
import string
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from feature_loop.bounded_yaml import BadYaml, NotText, load_yaml
from feature_loop.config_errors import explain
from feature_loop.errors import UsageError

CONFIG_FILE = "ralph.yaml"
_LARGEST_CONFIG = 256 << 10
_LOOP_ALIASES = {"max_loops": "max_iterations", "severity_threshold": "review_threshold", "stream": "verbose"}
_CHANGELOGS = (
    *(name + suffix for name in ("CHANGELOG", "CHANGES", "HISTORY", "NEWS") for suffix in ("", ".md", ".rst", ".txt")),
    *(name + suffix for name in ("changelog", "Changelog", "changes", "RELEASE_NOTES") for suffix in (".md", ".rst")),
    "ChangeLog",
    "History.md",
)

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
Money = Annotated[float, Meta(ge=0.01, le=1e9)]
Tokens = Annotated[int, Meta(ge=1, le=10**15)]
Text = Annotated[str, Meta(pattern=r"\S")]
ServiceName = Annotated[str, Meta(pattern=r"^[a-z0-9]([a-z0-9_-]{0,38}[a-z0-9])?$")]
VariableName = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Step = Literal[
    "interview",
    "analysis",
    "plan",
    "implement",
    "fix",
    "replan",
    "resolve",
    "review",
    "wrapup",
    "loop",
    "check",
    "reflect",
    "split",
]
AgentName = Literal["claude", "codex", "command", "acp"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
SandboxKind = Literal["docker", "host", "kubernetes"]
Severity = Literal["critical", "high", "medium", "low", "info"]


class Section(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """A part of ralph.yaml. An unknown key in it is an error."""


class MergeConfig(Section, frozen=True):
    auto: bool = False
    method: Literal["merge", "squash"] = "merge"
    depth: Annotated[int, Meta(ge=1, le=32)] = 2
    poll_seconds: Positive = 60
    grace_seconds: Annotated[float, Meta(ge=0)] = 90
    union: tuple[Text, ...] = _CHANGELOGS
    regenerate: dict[Text, Text] = {}
    message: Text | None = None


class GateConfig(Section, frozen=True):
    """A gate in its long form. The short form is the command alone."""

    run: Text
    when: Literal["always", "landing"] = "always"
    paths: tuple[Text, ...] = ()


class ServiceConfig(Section, frozen=True):
    image: Text
    env: dict[Text, str | int | bool] = {}
    command: Text | tuple[str, ...] | None = None
    ready: Text | None = None

    def __post_init__(self) -> None:
        if isinstance(self.command, str):
            shlex.split(self.command)  # raises ValueError for a quote that is left open


class AgentSettings(Section, frozen=True):
    name: AgentName = "claude"
    model: Text | None = None
    models: dict[Step, Text] = {}
    effort: dict[Step, Effort] = {}
    fallback_model: Text | None = None
    command: tuple[str, ...] = ()
    allowed_tools: tuple[Text, ...] = ()
    env: tuple[Text, ...] = ()
    credentials: tuple[Text, ...] = ()


class OtherAgent(AgentSettings, frozen=True):
    """An entry of `agent.fallback` or `agent.choices`. Without a name, it is the first agent."""

    name: AgentName | None = None  # type: ignore[assignment]


class AgentConfig(AgentSettings, frozen=True):
    fallback: tuple[OtherAgent, ...] = ()
    choices: tuple[OtherAgent, ...] = ()


class KubernetesConfig(Section, frozen=True):
    context: Text | None = None
    namespace: Annotated[str, Meta(pattern=r"^[a-z0-9-]{1,63}$")] | None = None
    secret: Text | None = None
    pod_template: Text | None = None
    proxy_image: Text = "ubuntu/squid"
    key_proxy_image: Text = "nginx:stable-alpine"
    deadline_hours: Annotated[float, Meta(gt=0, le=1000)] = 12.0


class SandboxConfig(Section, frozen=True):
    kind: SandboxKind = "docker"
    image: Text | None = None
    dockerfile: Text | None = None
    agent_version: Annotated[str, Meta(pattern=r"^[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.]+)?$")] | None = None
    memory: Annotated[str, Meta(pattern=r"(?i)^[0-9]+(\.[0-9]+)?[mg]b?$")] = "4g"
    cpus: Annotated[float, Meta(ge=0.01)] | None = None
    allow_hosts: tuple[Text, ...] = ()
    hide_key: bool = False
    kubernetes: KubernetesConfig = field(default_factory=KubernetesConfig)


class Limits(Section, frozen=True):
    max_iterations: Count | None = None
    max_failures: Count = 3
    tasks_per_iteration: Count = 3
    timeout_minutes: Positive = 30
    idle_minutes: Positive = 15
    calls_per_hour: Annotated[int, Meta(ge=0)] = 100
    budget_usd: Money | None = None
    feature_budget_usd: Money | None = None
    budget_tokens: Tokens | None = None
    feature_budget_tokens: Tokens | None = None


class ReviewConfig(Section, frozen=True):
    enabled: bool = False
    threshold: Severity = "high"
    max_iterations: Count = 5


class VerifyConfig(Section, frozen=True):
    tests: Text  # runs the test files that replace `{files}`
    minutes: Positive = 10


class IssuesConfig(Section, frozen=True):
    label: Text


class HooksConfig(Section, frozen=True):
    file: Text | None = None


class LoopConfig(Section, frozen=True):
    """The `loop` section. None leaves a setting to the kind of loop, or to the matching key for features."""

    max_iterations: Count | None = None
    until: Text | None = None
    until_command: Text | None = None
    coverage_file: Text | None = None
    completion_promise: Text = "DONE"
    strict_completion: bool = False
    completion_threshold: Annotated[int, Meta(ge=1, le=7)] = 2
    worktree: bool = False
    branch: Text | None = None
    base: Text | None = None
    auto_fix: bool | None = None
    reflect: bool | None = None
    review_loop: bool = False
    review_threshold: Severity | None = None
    max_review_iterations: Count | None = None
    timeout: Positive | Text | None = None
    loop_delay: Annotated[float, Meta(ge=0)] = 0
    calls_per_hour: Annotated[int, Meta(ge=0)] | None = None
    stagnation_threshold: Count = 3
    same_error_threshold: Count | None = None
    output_decline_threshold: Annotated[int, Meta(ge=1, le=100)] = 70
    max_test_loops: Count = 3
    safety_completion_threshold: Count = 5
    reset_circuit: bool = False
    session_expiration_hours: Positive = 24
    append_system_prompt: Text | None = None
    hooks_file: Text | None = None
    hooks: HooksConfig = field(default_factory=HooksConfig)
    skip_permissions: bool = False
    image: Text | None = None
    sandbox: SandboxKind | None = None
    agent: AgentName | None = None
    model: Text | None = None
    budget: Money | None = None
    budget_tokens: Tokens | None = None
    verbose: bool = False
    quiet: bool = False
    json: bool = False


class Config(Section, frozen=True):
    """All of ralph.yaml. The keys are described in docs/reference/configuration.md."""

    base: Text | None = None
    features: Text = "docs/features/_index.md"
    statuses: dict[Text, Literal["pending", "in_progress", "in_review", "complete", "blocked"]] = {}
    worktrees: Text = ".."
    activity: Text = "activity.md"
    max_parallel: Count = 3
    cycle: Literal["lean", "stepwise"] = "lean"
    stack: bool = False
    setup: Text | None = None
    teardown: Text | None = None
    copy: tuple[Text, ...] = ()
    env: dict[VariableName, str | int] = {}
    services: dict[ServiceName, ServiceConfig] = {}
    gates: dict[Text, Text | GateConfig] = {}
    verify: VerifyConfig | None = None
    protected: tuple[Text, ...] = ()
    forge: Literal["local", "github"] = "local"
    claims: bool = False
    issues: IssuesConfig | None = None
    merge: MergeConfig = field(default_factory=MergeConfig)
    agent: AgentConfig = field(default_factory=AgentConfig)
    sandbox: SandboxConfig = field(default_factory=SandboxConfig)
    limits: Limits = field(default_factory=Limits)
    review: ReviewConfig = field(default_factory=ReviewConfig)
    loop: LoopConfig = field(default_factory=LoopConfig)
    notify: tuple[Text, ...] = ()

    @property
    def gate_settings(self) -> dict[str, GateConfig]:
        return {name: GateConfig(gate) if isinstance(gate, str) else gate for name, gate in self.gates.items()}

    @property
    def gate_commands(self) -> dict[str, str]:
        return {name: gate.run for name, gate in self.gate_settings.items()}

    @property
    def landing_gates(self) -> list[str]:
        """The names of the gates that run only at landing."""
        return [name for name, gate in self.gate_settings.items() if gate.when == "landing"]

    @property
    def everyday_gates(self) -> dict[str, str]:
        """The commands of the other gates, by name."""
        return {name: gate.run for name, gate in self.gate_settings.items() if gate.when != "landing"}

    @property
    def index_path(self) -> str:
        return str(PurePosixPath(self.features))

    @property
    def features_dir(self) -> str:
        return str(PurePosixPath(self.features).parent)

    @property
    def learnings_path(self) -> str:
        return f"{self.features_dir}/_learnings.md"


def load_config(root: Path) -> Config:
    """Read and check the checkout's ralph.yaml. Without one, return the defaults."""
    path = root / CONFIG_FILE
    if not path.exists():
        if (root / "ralph.yml").exists():
            raise UsageError(f"ralph reads {CONFIG_FILE}, not ralph.yml. Rename it: mv ralph.yml {CONFIG_FILE}")
        return Config()
    if path.stat().st_size > _LARGEST_CONFIG:
        raise UsageError(
            f"{CONFIG_FILE} is over the limit of {_LARGEST_CONFIG >> 10} KB. Move long scripts into files."
        )
    try:
        document = load_yaml(path.read_bytes().replace("\N{NO-BREAK SPACE}".encode(), b" "), unique_keys=True)
    except NotText as error:
        raise UsageError(f"{CONFIG_FILE} is not readable text ({error}). Save it as UTF-8.") from error
    except BadYaml as error:
        separator = ", " if error.line else ": "
        raise UsageError(f"{CONFIG_FILE}{separator}{error}. Correct the YAML and run again.") from error
    except OSError as error:
        raise UsageError(f"{CONFIG_FILE} cannot be read: {error.strerror}.") from error
    if isinstance(document, dict):
        # A section whose lines are all commented out reads as null, and means the defaults.
        document = {k: v for k, v in document.items() if v is not None or k not in Config.__struct_fields__}
        if isinstance(loop := document.get("loop"), dict):
            document["loop"] = _without_aliases(loop)
    return _validated({} if document is None else document, CONFIG_FILE)


def override(config: Config, values: dict[str, object]) -> Config:
    """Apply flags, given as dotted keys. None means that the flag was not given."""
    document = msgspec.to_builtins(config)
    for key, value in values.items():
        if value is not None:
            section, _, name = key.rpartition(".")
            target = document[section] if section else document
            target[name] = value
    return _validated(document, "The command line")


def minutes_in(duration: float | str) -> float:
    """Convert a duration such as 90s, 15m or 2h to minutes. A bare number is minutes already."""
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?([smh]?)", str(duration).strip().lower())
    if not match or not float(match[1]):
        raise UsageError(
            f"The timeout `{duration}` is not a time. Write one such as 90s, 15m or 2h; a number is minutes."
        )
    return float(match[1]) * {"s": 1 / 60, "h": 60}.get(match[2], 1)


def _without_aliases(loop: dict[str, object]) -> dict[str, object]:
    """Give each alias its key's name. If both are there, the alias stays, and is refused as unknown."""
    renamed = {}
    for key, value in loop.items():
        name = _LOOP_ALIASES.get(key, key)
        renamed[key if name in loop else name] = value
    return renamed


def _validated(document: object, source: str) -> Config:
    try:
        config = msgspec.convert(document, Config)
    except msgspec.ValidationError as error:
        raise UsageError(f"{source}: {explain(str(error), document, Config)}") from error
    inside = [("features", config.features), ("activity", config.activity), *(("copy", p) for p in config.copy)]
    for key, value in inside:
        path = PurePosixPath(value)
        if path.is_absolute() or ".." in path.parts or "\\" in value or not path.parts or path.parts[0] == ".git":
            raise UsageError(f"{source}: `{key}` must be a path inside the repository, with `/`; it is `{value}`.")
    if config.merge.message and not _is_subject_template(config.merge.message):
        raise UsageError(
            f'{source}: `merge.message` must be one line with {{title}} in it, such as "feat: {{title}}". '
            "The only other placeholder is {id}. For a brace itself, write two."
        )
    if config.sandbox.image and config.sandbox.dockerfile:
        raise UsageError(f"{source}: give `sandbox.image` or `sandbox.dockerfile`, not both.")
    if config.issues and config.forge != "github":
        raise UsageError(f"{source}: `issues` needs `forge: github`. Set that, or take `issues` out.")
    if config.features_dir == ".":
        raise UsageError(f"{source}: `features` must be in a folder of its own, such as docs/features/_index.md.")
    return config


def _is_subject_template(template: str) -> bool:
    try:
        fields = {part[1:] for part in string.Formatter().parse(template) if part[1] is not None}
    except ValueError:  # a lone brace
        return False
    title, feature = ("title", "", None), ("id", "", None)  # with no format and no conversion
    return title in fields and fields <= {title, feature} and template.strip().isprintable()
