"""What a pull request's standing means for its feature. Pure."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from feature_loop.forges.github.pulls import Check, Pull, PullReview
from feature_loop.store.record import PullRecord
from feature_loop.text import some


@dataclass(frozen=True)
class Terms:
    """What a PR is judged against, apart from its own standing."""

    base: str
    approved: bool  # by `ralph approve`, or by --auto-merge
    grace_seconds: float
    patience_seconds: float  # how long the head of the queue may hold the others up
    now: float
    red_on_base: Collection[str] = ()  # names of checks


@dataclass(frozen=True)
class PullWait:
    """The PR waits for a person, a check or GitHub."""

    cause: Literal["approval", "forge_rule", "checks", "red_base"]
    reason: str
    keeps_place: bool = False  # in ralph's queue, if it is there
    brief: bool = False  # GitHub usually needs only moments, which are not worth a whole poll


@dataclass(frozen=True)
class Requested:
    """Reviewers ask for changes that the agent has not yet seen."""

    reviews: tuple[PullReview, ...]


@dataclass(frozen=True)
class Red:
    """Checks have failed, and the feature is to blame."""

    checks: tuple[Check, ...]


@dataclass(frozen=True)
class Excused:
    """Checks have failed, but they fail on the base too."""

    names: tuple[str, ...]
    wait: PullWait


Ruling = PullWait | Requested | Red | Excused | Literal["merged", "closed", "moved", "mended", "ejected", "ready"]
UNSEEN = PullWait("checks", "GitHub has yet to take in its newest commit.", keeps_place=True, brief=True)
IN_THEIR_QUEUE = PullWait("checks", "It is in GitHub's merge queue.", keeps_place=True)
CLOSED = "Its PR was closed without a merge. The work is kept; resuming opens the PR again."
EJECTED = "GitHub's merge queue has dropped it; its PR's page says why. Use `ralph reject`, or resume to try again."


def judge(pull: Pull, record: PullRecord, terms: Terms) -> Ruling:
    """Decide what is to be done about a PR. The first rule that applies wins."""
    if pull.state != "OPEN":
        return "merged" if pull.state == "MERGED" else "closed"
    if pull.head != record.head:
        return "moved"
    if pull.base not in (terms.base, record.base):
        aim = record.base or terms.base
        return PullWait("forge_rule", f"Its PR now aims at {pull.base}. Aim it at {aim} again, or close it.")
    requests = tuple(review for review in _standing_requests(pull) if review.id not in record.handled)
    if requests:
        return Requested(requests)
    failed = _in_state(pull, "failed")
    if failed and pull.head not in record.handled:
        return _blame(failed, record, terms)
    if pull.in_queue:
        return IN_THEIR_QUEUE
    if record.enqueued:
        return "ejected"
    stuck = failed or _in_state(pull, "stalled")
    if stuck:
        return PullWait("checks", f"These checks did not pass: {_names(stuck)}. Run them again, or use `ralph reject`.")
    if not terms.approved and not _approved_by_review(pull, record):
        return PullWait("approval", "It is built, and waits for an approving review, or for `ralph approve`.")
    if pull.draft:
        return PullWait("forge_rule", "Its PR is a draft. Mark it ready for review.")
    if pull.decision in ("REVIEW_REQUIRED", "CHANGES_REQUESTED"):
        return PullWait("forge_rule", _blocked(terms, _missing_reviews(pull)))
    return _wait_for_github(pull, record, terms) or "ready"


def _blame(failed: tuple[Check, ...], record: PullRecord, terms: Terms) -> Ruling:
    """Decide whose fault the failed checks are: the feature's, the base's, or a base's that has since been mended."""
    excused = {*terms.red_on_base, *record.excused}
    own = tuple(check for check in failed if check.name not in excused)
    if own:
        return Red(own)
    shared = [check for check in failed if check.name in terms.red_on_base]
    if shared:
        reason = (
            f"These checks fail on {record.base or terms.base} too: {_names(shared)}. "
            "It goes on once they pass there. If this feature should cure them, use `ralph reject`."
        )
        return Excused(tuple(sorted({check.name for check in failed})), PullWait("red_base", reason))
    return "mended"


def _wait_for_github(pull: Pull, record: PullRecord, terms: Terms) -> PullWait | None:
    """Return what an approved PR still waits for, if anything."""
    if pull.merge_state == "DIRTY":  # GitHub runs no checks on a conflict; the queue sends it back for repair
        return None
    age = terms.now - record.pushed_at
    patient = age < terms.patience_seconds
    pending = _in_state(pull, "pending")
    if pending:
        return PullWait("checks", f"These checks are running: {_names(pending)}.", patient)
    absent = [name for name in pull.required_checks if name not in {check.name for check in pull.checks}]
    if (absent or not pull.checks) and age < terms.grace_seconds:
        return PullWait("checks", "It waits for its checks to appear.", patient)
    if pull.merge_state == "UNKNOWN":
        return PullWait("checks", "GitHub is working out whether it can be merged.", patient, brief=True)
    if absent:
        return PullWait("checks", _blocked(terms, f"the check {', '.join(absent)}, which has not run"))
    if pull.merge_state == "UNSTABLE":
        return PullWait("checks", "GitHub counts a check that has not passed.", patient)
    if pull.merge_state == "BLOCKED" and not pull.has_queue:  # a queue applies the rules itself, and says why not
        return PullWait(
            "forge_rule", _blocked(terms, " or ".join(pull.other_rules) or "a rule that its PR's page names")
        )
    return None


def _latest_reviews(pull: Pull) -> dict[str, PullReview]:
    return {r.author: r for r in pull.reviews if r.state in ("APPROVED", "CHANGES_REQUESTED", "DISMISSED")}


def _standing_requests(pull: Pull) -> list[PullReview]:
    """List the requests for changes that their authors have not taken back by approving."""
    standing: list[PullReview] = []
    for review in pull.reviews:
        if review.state == "APPROVED":
            standing = [earlier for earlier in standing if earlier.author != review.author]
        elif review.state == "CHANGES_REQUESTED":
            standing.append(review)
    return standing


def _approved_by_review(pull: Pull, record: PullRecord) -> bool:
    covered = {*record.heads, *record.alike}
    return any(r.state == "APPROVED" and r.commit in covered for r in _latest_reviews(pull).values())


def _missing_reviews(pull: Pull) -> str:
    if pull.decision == "CHANGES_REQUESTED":
        authors = [name for name, review in _latest_reviews(pull).items() if review.state == "CHANGES_REQUESTED"]
        return f"a new review from {', '.join(authors) or 'whoever asked for changes'}"
    wanted = f"{pull.required_reviews} approving reviews" if pull.required_reviews > 1 else "an approving review"
    return wanted + "".join(f", with {rule}" for rule in pull.other_rules if "owner" in rule)


def _blocked(terms: Terms, rule: str) -> str:
    return f"The protection of {terms.base} requires {rule}."


def _in_state(pull: Pull, state: str) -> tuple[Check, ...]:
    return tuple(check for check in pull.checks if check.state == state)


def _names(checks: Sequence[Check]) -> str:
    return some([check.name for check in checks])
