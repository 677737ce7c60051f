"""How `ralph prepare` is shown."""

from collections.abc import Sequence

from feature_loop.project import Project
from orchestrator.dashboard.view import DashboardView
from orchestrator.views.base import View
from orchestrator.views.display import Display


class PreparingDisplay(Display):
    """Nothing on disk says how far a run means to go, so its dashboard is told."""

    def view(self, project: Project, names: Sequence[str]) -> View:
        view = super().view(project, names)
        if isinstance(view, DashboardView):
            view.preparing = True
        return view
