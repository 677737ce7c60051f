"""The words and emoji that people use for progress."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from feature_loop.backlog.inline import fold, plain, without_struck

Progress = Literal["pending", "in_progress", "in_review", "complete", "blocked", "skipped"]

STATUS_COLUMN = (
    r"status|state|estado|estatus|statut|etat|stato|zustand|situacao|статус|状态|狀態|状態|ステータス|상태"
    r"|\w+ status|status \w+"
)

# One entry a language. Its first words for "pending" and "complete" are those that ralph writes.
_LANGUAGES: tuple[dict[Progress, str], ...] = (
    {
        "pending": "pending, planned, todo, to do, open, new, backlog, queued, ready, not started, not yet started,"
        " not done, not implemented, ready to build, ready to start, ready for dev, ready for development",
        "in_progress": "in progress, inprogress, wip, doing, started, active, ongoing, implementing, building,"
        " planning, in development, in dev, partial, partially done, partially complete, incomplete",
        "in_review": "in review, review, under review, code review, needs review, pending review, awaiting review,"
        " ready for review, pr open, testing, qa, in qa",
        "complete": "complete, completed, done, finished, shipped, merged, deployed, released, implemented, delivered",
        "blocked": "blocked, on hold, paused, stuck, waiting, failed",
        "skipped": "skipped, skip, deferred, postponed, cancelled, canceled, dropped, abandoned, rejected, obsolete,"
        " deprecated, superseded, wontfix, won t do, won t fix, not planned, n a",
    },
    {
        "pending": "pendiente, planificado, planificada, por hacer, no iniciado, no iniciada, sin empezar",
        "in_progress": "en progreso, en curso, en proceso, en desarrollo",
        "in_review": "en revisión",
        "complete": "completado, completada, completo, completa, hecho, hecha, terminado, terminada, finalizado",
        "blocked": "bloqueado, bloqueada",
        "skipped": "omitido, omitida, cancelado, cancelada, descartado",
    },
    {
        "pending": "offen, geplant, ausstehend, nicht begonnen",
        "in_progress": "in arbeit, in bearbeitung",
        "in_review": "in prüfung, im review",
        "complete": "abgeschlossen, fertig, erledigt, umgesetzt",
        "blocked": "blockiert",
        "skipped": "übersprungen, verworfen",
    },
    {
        "pending": "à faire, en attente, planifié, prévu, non commencé",
        "in_progress": "en cours",
        "in_review": "en revue, en relecture",
        "complete": "terminé, terminée, fait, livré",
        "blocked": "bloqué, bloquée",
        "skipped": "annulé, abandonné",
    },
    {
        "pending": "pendente, planejado, a fazer, não iniciado",
        "in_progress": "em andamento, em progresso",
        "in_review": "em revisão",
        "complete": "concluído, concluída, feito",
    },
    {
        "pending": "da fare, in attesa, pianificato",
        "in_progress": "in corso",
        "in_review": "in revisione",
        "complete": "completato, completata, fatto",
        "blocked": "bloccato",
    },
    {
        "pending": "ожидает, запланировано, не начато",
        "in_progress": "в работе, в процессе",
        "in_review": "на ревью, на проверке",
        "complete": "готово, завершено, выполнено",
        "blocked": "заблокировано",
    },
    {
        "pending": "待办, 待开始, 未开始, 待处理",
        "in_progress": "进行中, 开发中",
        "in_review": "审核中, 评审中",
        "complete": "已完成, 完成",
        "blocked": "阻塞, 已阻塞",
    },
    {
        "pending": "未着手",
        "in_progress": "進行中, 作業中",
        "in_review": "レビュー中",
        "complete": "完了",
        "blocked": "保留",
    },
    {
        "pending": "대기, 예정",
        "in_progress": "진행중, 진행 중",
        "in_review": "검토 중",
        "complete": "완료",
        "blocked": "차단됨",
    },
)
_WORDS: dict[str, tuple[Progress, int]] = {
    fold(word): (progress, language)
    for language, entries in enumerate(_LANGUAGES)
    for progress, words in entries.items()
    for word in words.split(",")
}
_EMOJI_OF: dict[Progress, str] = {
    "pending": "⚪⬜⏳☐🔲📋",
    "in_progress": "🟡🟨🔄🚧🔨",
    "in_review": "🔵🟦👀",
    "complete": "🟢🟩✅✔✓☑",
    "blocked": "🔴🟥❌⛔🚫⏸",
    "skipped": "⏭",
}
_EMOJI = {emoji: progress for progress, symbols in _EMOJI_OF.items() for emoji in symbols}
_SHORTCODES = {
    "white_circle": "⚪",
    "yellow_circle": "🟡",
    "large_blue_circle": "🔵",
    "green_circle": "🟢",
    "red_circle": "🔴",
    "white_check_mark": "✅",
    "heavy_check_mark": "✔",
    "construction": "🚧",
    "x": "❌",
}

# Words that take something back: "done, except the API", "✅ spec approved".
_HEDGE = re.compile(
    r"\b(?:not|no|non|never|nicht|nao|pas|не|un(?:done|finished|merged)|incomplet\w+|part|partly|par[ct]ial\w*"
    r"|teilweise|almost|nearly|mostly|half|casi|only|except|but|needs?|awaiting|pending|remaining|reverted"
    r"|approved|draft|spec|design)\b|[未미]|\?|(?<!\d)\d?\d ?%",
)
_NOTE = re.compile(r"[(\[,;:.!/]|\s[-\u2013\u2014]\s|\u2014|\d|#|\b(?:v|PR ?#?)\d")


class Vocabulary(Struct, frozen=True):
    """Reads statuses by a file's own legend, and otherwise by the default words and emoji."""

    legend: Mapping[str, Progress | None] = {}  # by emoji or folded word; None is a meaning unknown to ralph

    def read(self, cell: str) -> Progress | None:
        """Return the progress that a cell states. Words outrank emoji, and doubt gives None, never "complete"."""
        text = re.sub(r":(\w+):", lambda code: _SHORTCODES.get(code[1], code[0]), without_struck(cell))
        text = plain(text)
        words, note = split_note(text)
        if progress := self._word(fold(text)):
            return None if progress == "complete" and "?" in text else progress
        if progress := self._word(fold(words)):
            return None if progress == "complete" and _is_hedged(note) else progress
        progress = self._emoji(text)
        return None if progress in ("complete", "pending") and _contradicts(text, progress) else progress

    def _word(self, words: str) -> Progress | None:
        return self.legend.get(words) or known_word(words)

    def _emoji(self, text: str) -> Progress | None:
        if box := re.match(r"\[([ xX])\]", text):
            return "pending" if box[1] == " " else "complete"
        meanings = {self.legend.get(emoji, _EMOJI.get(emoji)) for emoji in emoji_in(text)}
        return meanings.pop() if len(meanings) == 1 else None


def known_word(words: str) -> Progress | None:
    """Return the default meaning of a folded word or phrase."""
    return _WORDS[words][0] if words in _WORDS else None


def word_like(words: str, progress: Literal["pending", "complete"]) -> str:
    """Return the word for `progress` in the language of `words`, or else in English."""
    _, language = _WORDS.get(fold(words), ("", 0))
    return _LANGUAGES[language][progress].partition(",")[0]


def emoji_in(text: str) -> list[str]:
    """Return the text's emoji and like symbols, in order."""
    if text.isascii():
        return []
    return [character for character in text if unicodedata.category(character) == "So" and character != "\ufffd"]


def split_note(text: str) -> tuple[str, str]:
    """Cut `Done (PR #4)` into the status and the remark after it."""
    note = _NOTE.search(text)
    return (text[: note.start()], text[note.start() :]) if note else (text, "")


def _is_hedged(text: str) -> bool:
    return bool(_HEDGE.search(text.casefold()))


def _contradicts(text: str, progress: Progress) -> bool:
    others = {known_word(word) for word in fold(text).split()} - {None, progress}
    return bool(others) or (progress == "complete" and _is_hedged(text))
