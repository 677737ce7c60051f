"""Any program that speaks the Agent Client Protocol."""

from feature_loop.agents.base import Reader
from feature_loop.agents.command import CommandAgent
from feature_loop.config import AgentSettings
from feature_loop.errors import UsageError


class AcpAgent(CommandAgent):
    """Runs the program that `agent.command` names, and converses with it.

    A cost is booked if it names one. It need not, and cannot be given a cap, so `reports_cost` stays false.
    """

    reports_tokens = True  # it may; a call that reports none is charged an estimate

    def check_settings(self, settings: AgentSettings) -> None:
        for key in ("allowed_tools", "effort", "fallback_model"):
            if getattr(settings, key):
                raise UsageError(
                    f"The `acp` agent cannot be given `agent.{key}` by ralph. Remove it from ralph.yaml, and use the "
                    "program's own settings."
                )

    def reader(self) -> Reader:
        from feature_loop.agents.acp_client import AcpClient  # its package takes a second to import

        return AcpClient(self.program)
