"""`meaformer track`: follow a patient's lesions from the baseline through every later visit."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from meaformer.cli._options import DeviceOption, ModelOption, Texts, repeated
from meaformer.cli._protocol import ConfirmOption, CriteriaName, CriteriaOption, StableDaysOption
from meaformer.cli._studies import NONE, DifferentPatientsOption, SeriesOption, one_each
from meaformer.lib.core.errors import InputError

if TYPE_CHECKING:
    from meaformer.lib.core.evolution import Description
    from meaformer.lib.report.folder import Tracked


class _TakesSeveralMasks(TyperGroup):
    """Reads `--masks M0 M1` as `--masks M0 --masks M1`: an option has one value of its own."""

    allow_interspersed_args = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread: list[str] = []
        in_masks = False
        for argument in args:
            if argument.startswith("-") and argument != NONE:
                in_masks = argument.partition("=")[0] == "--masks"
            elif in_masks and spread[-1] != "--masks":
                spread.append("--masks")
            spread.append(argument)
        return super().parse_args(ctx, spread)


command = typer.Typer(cls=_TakesSeveralMasks, subcommand_metavar="")


@command.callback(invoke_without_command=True)
def track(
    images: Annotated[
        list[Path],
        typer.Argument(metavar="BASELINE FOLLOWUP", help="Counted from 0, as N below."),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    click: Annotated[Texts, repeated("I,J,K", "A lesion on BASELINE: L1, L2... in order.")] = None,
    masks: Annotated[
        Texts, repeated("M0 M1...", f"One for each image; {NONE} searches that image instead.")
    ] = None,
    later_click: Annotated[
        Texts, repeated("N:I,J,K", "A lesion on image N. It joins a known lesion or is new.")
    ] = None,
    kind: Annotated[Texts, repeated("ID=KIND", "target or non-target.")] = None,
    organ: Annotated[Texts, repeated("ID=ORGAN", "Such as L1=liver.")] = None,
    node: Annotated[Texts, repeated("ID", "A lymph node, which counts by its short axis.")] = None,
    state: Annotated[
        Texts, repeated("N:ID=STATE", "present, absent, progression, equivocal or too-small.")
    ] = None,
    sign_off: Annotated[
        list[int] | None,
        repeated(
            "N",
            "A reader has searched image N for new lesions, assessed its non-targets and checked "
            "each lesion that was not found.",
        ),
    ] = None,
    criteria: CriteriaOption = CriteriaName.RECIST,
    confirm: ConfirmOption = False,
    stable_days: StableDaysOption = 42,
    dicom: Annotated[bool, typer.Option("--dicom", help="Also write a SEG and an SR.")] = False,
    model: ModelOption = None,
    device: DeviceOption = None,
    series: SeriesOption = None,
    allow_different_patients: DifferentPatientsOption = False,
) -> None:
    """Find, measure and link the baseline's lesions at each later visit, and assess response."""
    from meaformer.lib.core.prompt import parse_numbers

    if len(images) < 2:
        raise InputError("Give the baseline and at least one follow-up, before --masks.")
    if not click and not masks:
        raise InputError("Mark the baseline's lesions with --click I,J,K, or give --masks.")
    clicks: list[list[Any]] = [[] for _ in images]
    clicks[0] = [parse_numbers(text, 3, "click") for text in click or ()]
    for text in later_click or ():
        place, point = _parts("--later-click", r"(\d{1,9}):(.*)", text, "1:320,322,66")
        clicks[_image_place("--later-click", place, images)].append(
            parse_numbers(point, 3, "click")
        )
    states: list[dict[str, str]] = [{} for _ in images]
    for text in state or ():
        place, name, word = _parts("--state", r"(\d{1,9}):([^=]+)=(.+)", text, "1:L3=progression")
        states[_image_place("--state", place, images)][name.upper()] = word.lower()
    signed = {_image_place("--sign-off", place, images) for place in sign_off or ()}
    mask_paths = one_each("--masks", images, masks)
    series_uids = one_each("--series", images, series)
    descriptions = _descriptions(kind or [], organ or [], node or [])

    import meaformer
    from meaformer.lib.cohort.receipts import RECEIPT
    from meaformer.lib.report.attention import concerns
    from meaformer.lib.report.folder import REPORT, track_to_folder
    from meaformer.lib.response import Protocol
    from meaformer.lib.tracking.studies import Study

    if (out / RECEIPT).exists():
        raise InputError(f"`cohort` wrote {out}, and would replace your results. Name another.")
    studies = [
        Study(image, clicks[n], mask_paths[n], None, series_uids[n], n in signed, states[n])
        for n, image in enumerate(images)
    ]
    tracked = track_to_folder(
        studies,
        out,
        meaformer.Measurer(model, device) if model else None,
        descriptions,
        criteria=criteria.value,
        protocol=Protocol(stable_days, confirm),
        dicom=dicom,
        device=device,
        allow_different_patients=allow_different_patients,
    )
    _print_summary(tracked)
    points = len(concerns(tracked.graph, tracked.responses))
    print(f"Points that need attention: {points}. Open {out / REPORT}")


def _parts(option: str, pattern: str, text: str, example: str) -> list[str]:
    if not (found := re.fullmatch(pattern, text.strip())):
        raise InputError(f"Cannot read {option} {text}. Write it as {option} {example}.")
    return [part.strip() for part in found.groups()]


def _image_place(option: str, place: int | str, images: list[Path]) -> int:
    if not 0 <= int(place) < len(images):
        raise InputError(f"{option} names image {place}, but they count 0 to {len(images) - 1}.")
    return int(place)


def _descriptions(
    kinds: list[str], organs: list[str], nodes: list[str]
) -> dict[str, "Description"]:
    from meaformer.lib.core.evolution import Description, Kind

    said: dict[str, dict[str, Any]] = {name.upper(): {"node": True} for name in nodes}
    for text in kinds:
        name, word = _parts("--kind", r"(?i)([^=]+)=(target|non-target|new)", text, "L1=non-target")
        said.setdefault(name.upper(), {})["kind"] = Kind(word.lower())
    for text in organs:
        name, word = _parts("--organ", r"([^=]+)=(.+)", text, "L1=liver")
        said.setdefault(name.upper(), {})["organ"] = word
    return {name: Description(**fields) for name, fields in said.items()}


def _print_summary(tracked: "Tracked") -> None:
    for index, (visit, response) in enumerate(
        zip(tracked.graph.visits, tracked.responses, strict=True)
    ):
        verdict = (
            f"{response.overall}{' (provisional)' * response.provisional}" if index else "baseline"
        )
        print(f"{visit.date or visit.image}: {verdict}. {response.reason}")
        for finding in visit.findings:
            size = finding.status.replace("_", " ")
            if lesion := finding.lesion:
                size = f"{lesion.long_axis_mm:.1f} × {lesion.short_axis_mm:.1f} mm"
                size += "".join(f"; {flag.words}" for flag in lesion.flags)
            print(f"  {finding.id}: {size}. {finding.note or ''}".rstrip())
