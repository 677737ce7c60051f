"""What is wrong with an agent's work, for the agent and for people."""

from dataclasses import dataclass

from feature_loop.text import clip, one_line


@dataclass(frozen=True)
class Shortfall:
    headline: str  # one line, for events and reasons
    report: str  # all of it, for the next prompt

    @classmethod
    def of(cls, report: str) -> "Shortfall":
        """Make one whose headline is the report itself, shortened."""
        return cls(one_line(clip(report, 300), 500), report)

    def after(self, error: str) -> "Shortfall":
        """Put the error of the call that left this shortfall in front of it."""
        headline = f"{Shortfall.of(error).headline} As things stand: {self.headline}"
        return Shortfall(headline, f"{error}\n\nAs things stand: {self.report}")
