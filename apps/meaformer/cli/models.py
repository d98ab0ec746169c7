"""`meaformer models`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from meaformer.cli._printing import print_tables
from meaformer.lib.core.errors import InputError

if TYPE_CHECKING:
    from meaformer.lib.training.registry import Registry

command = typer.Typer(help="List a server's models, choose the live one, or roll back.")
Workspace = Annotated[
    Path | None, typer.Option(help="The server's workspace. By default, ./workspace.")
]


@command.callback(invoke_without_command=True)
def models(context: typer.Context, workspace: Workspace = None) -> None:
    context.obj = workspace
    if context.invoked_subcommand is None:
        list_models(context)


@command.command("list")
def list_models(context: typer.Context, workspace: Workspace = None) -> None:
    """Every version, oldest first, with its scores at the gate."""
    registry = _registry(context, workspace)
    live, records = registry.live, registry.records()
    header = ["Version", "Live", "Added (UTC)", "Outcome", "From", "Patients", "Agreement"]
    rows = [
        [version, "live" * (version == live), *_described(record)]
        for version, record in records.items()
    ]
    print_tables({f"Models in {registry.folder}": [[*header, "Long axis error, mm"], *rows]})
    if reasons := [record["reason"] for record in records.values() if "reason" in record]:
        print(f"\nThe last training: {reasons[-1]}")


@command.command()
def use(
    context: typer.Context,
    model: Annotated[str, typer.Argument(help="A version, `shipped`, or a folder from `train`.")],
    workspace: Workspace = None,
) -> None:
    """Make a model live, without the gate. A running server takes it up at once."""
    from meaformer.lib.network.checkpoint import Checkpoint

    registry = _registry(context, workspace)
    if model == "shipped" or Path(model).is_dir():
        given = Checkpoint.open(None if model == "shipped" else model)
        registry.add(given, {"outcome": "shipped" if model == "shipped" else "given"})
        model = given.version
    registry.use(version := registry.find(model))
    _say_live(version)


@command.command()
def rollback(context: typer.Context, workspace: Workspace = None) -> None:
    """Go back to the model that was live before this one."""
    _say_live(_registry(context, workspace).rollback())


def _registry(context: typer.Context, workspace: Path | None) -> "Registry":
    from meaformer.lib.training.registry import Registry

    workspace = workspace or context.obj or Path("workspace")
    if not (registry := Registry(workspace)).folder.is_dir():
        raise InputError(
            f"{workspace} holds no models. Give the --workspace that `meaformer serve` was given."
        )
    return registry


def _described(record: dict[str, Any]) -> list[str]:
    settings, scores = record.get("settings", {}), record.get("scores")
    cells = [record["added_at"][:16].replace("T", " "), record["outcome"], settings.get("from", "")]
    if not scores:
        return [*cells, f"{settings['patients']} trained" if settings else "", "", ""]
    return [
        *cells,
        f"{settings['patients']} trained, {scores['patients']} judged",
        f"{scores['agreement_before']:.3f} to {scores['agreement']:.3f}",
        f"{scores['long_error_before_mm']:.2f} to {scores['long_error_mm']:.2f}",
    ]


def _say_live(version: str) -> None:
    print(f"{version} is live. Patients with saved lesions keep their model until remeasured.")
