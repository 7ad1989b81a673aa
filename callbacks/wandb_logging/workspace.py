"""A saved workspace, which W&B shows in place of its automatic panels. It is plain data until it is created."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Curves:
    """One chart, with a line for each of `keys` over the key `axis`."""

    title: str
    axis: str
    keys: Sequence[str]


@dataclass(frozen=True)
class Table:
    key: str


@dataclass(frozen=True)
class Picture:
    title: str
    key: str


@dataclass(frozen=True)
class Section:
    name: str
    panels: Sequence[Curves | Table | Picture]
    columns: int = 3


@dataclass(frozen=True)
class Workspace:
    """The view of a project's runs whose config has this `method`."""

    method: str
    title: str
    sections: Sequence[Section]

    def url(self, run: Any) -> str:
        """Where it is in the online `run`'s project. It is created if it is not there, and is never written over."""
        import wandb_workspaces.workspaces as ws
        from wandb_workspaces.workspaces.errors import SpecVersionError

        # The library can look a view up only by its id, and would choose a random one.
        view_id = hashlib.sha256(f"conceptlight {self.method}".encode()).hexdigest()[:11]
        url = f"{run.project_url}?nw={view_id}"
        try:
            ws.Workspace.from_url(url)
        except (ValueError, SpecVersionError) as error:  # It also raises these for an edited view that it cannot read.
            if "not found in project" in str(error):
                view = ws.Workspace(
                    entity=run.entity,
                    project=run.project,
                    name=self.title,
                    sections=[*map(_section, self.sections)],
                    runset_settings=ws.RunsetSettings(filters=ws.And(ws.Config("method") == self.method)),
                )
                view._internal_name = f"nw-{view_id}-v"
                view.save()
        return url


def _section(section: Section) -> Any:
    import wandb_workspaces.workspaces as ws

    rows = -(-len(section.panels) // section.columns)  # All on one page.
    layout = ws.SectionLayoutSettings(columns=section.columns, rows=rows)
    return ws.Section(name=section.name, panels=[*map(_panel, section.panels)], is_open=True, layout_settings=layout)


def _panel(panel: Curves | Table | Picture) -> Any:
    import wandb_workspaces.reports.v2 as wr

    match panel:
        case Curves(title, axis, keys):
            return wr.LinePlot(title=title, x=axis, y=[*keys])
        case Table(key):
            return wr.WeavePanelSummaryTable(table_name=key)
        case Picture(title, key):
            return wr.MediaBrowser(title=title, media_keys=[key])
