"""The examples that close a command's --help."""

EXAMPLES = {
    "ralph": {
        "demo": "see it work, with no key",
        "check": "judge the branch that you are on, with no key",
        "init": "set it up in your repository",
        "doctor": "check the prerequisites",
        'new "TITLE"': "add a feature",
        "orchestrator": "build the backlog",
        "report --open": "see what needs you, and what landed",
    },
    "init": {"init": "", "init --sandbox host": "without containers", "init --skill": "with /ralph for Claude Code"},
    "doctor": {"doctor": "", "doctor --sandbox host": "for a run without containers"},
    "check": {
        "check": "the branch that you are on",
        "check fix-login --base develop": "",
        "check --sandbox host": "without containers",
        "check --no-test-needed": "a refactoring, say",
    },
    "new": {
        'new "Export orders as CSV"': "",
        'new "Email the export" --depends-on FEAT-001 --priority P1': "",
        "new --from requirements.md": "have the agent split it",
        "new --from specs": "take in spec-kit folders",
    },
    "prepare": {"prepare": "all that are pending", "prepare FEAT-001 FEAT-002": ""},
    "orchestrator": {
        "orchestrator --dry-run": "the order, and why",
        "orchestrator 2 --budget 20": "two at once, for $20 at most",
        "orchestrator --auto-merge": "land what passes, unasked",
    },
    "feature": {"feature FEAT-001": "", "feature FEAT-001 10": "with ten agent calls at most"},
    "status": {"status --watch": "follow a run from another terminal", "status FEAT-001 --json": ""},
    "report": {"report --open": "in your browser", "report -o night.html": ""},
    "stop": {"stop": "everything", "stop FEAT-001": "one feature; the others go on"},
    "try": {
        "try FEAT-001": "a shell",
        "try FEAT-001 -- make demo": "",
        "try FEAT-001 -p 3000 -- npm start": "at http://127.0.0.1:3000",
    },
    "tell": {'tell FEAT-001 -m "Reuse the parser in lib/"': ""},
    "approve": {"approve FEAT-001 FEAT-002": "", "approve FEAT-001 --commit 1a2b3c4": "only what you reviewed"},
    "reject": {'reject FEAT-001 -m "Keep the old column names"': ""},
    "answer": {"answer FEAT-001": "be asked", 'answer FEAT-001 -m "Use UTC"': ""},
    "undo": {"undo FEAT-001": "", 'undo FEAT-001 -m "It slows the checkout"': "say why, in the commit"},
    "redo": {"redo FEAT-001": "", 'redo FEAT-001 -m "Use the existing cache"': "with a word for the agent"},
    "take": {"take FEAT-001": "", "take FEAT-001 --force": "if the clone that landed it is lost"},
    "renumber": {"renumber FEAT-007-export": ""},
    "logs": {"logs FEAT-001 -f": "watch the agent work"},
    "auto": {'auto "Add a --csv flag to the export command"': ""},
    "loop": {
        'loop run "Move the tests to pytest"': "",
        "loop tasks --tasks TODO.md": "",
        'loop iterate -p "Mend the type errors" --until-command mypy': "",
    },
}


def epilog(command: str) -> str | None:
    """Return the examples that close this command's help, if it has any."""
    if not (examples := EXAMPLES.get(command)):
        return None
    width = max(map(len, examples))
    lines = (f"  ralph {line:<{width}}  {f'# {why}' if why else ''}".rstrip() for line, why in examples.items())
    return "\n".join(["\b", "Examples:", *lines])  # \b keeps the lines from being rewrapped
