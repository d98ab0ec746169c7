"""`meaformer measure`"""

import json
import re
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from meaformer.cli._options import DeviceOption, ModelOption, Texts, repeated
from meaformer.cli._tables import SOME_ROWS_FAILED, each_of, with_progress
from meaformer.lib.core.errors import InputError

if TYPE_CHECKING:
    from meaformer.lib.measuring.measurer import Measurer
    from meaformer.lib.report.measurements import Row

MOST_LESIONS = 1000


def command(
    image: Annotated[
        Path | None, typer.Argument(help="A DICOM folder or file, or NIfTI, NRRD or MetaImage.")
    ] = None,
    click: Annotated[Texts, repeated("I,J,K", "A lesion: column, row and slice, from 0.")] = None,
    box: Annotated[Texts, repeated("I,J,I,J,K", "A lesion, by two corners on a slice.")] = None,
    line: Annotated[Texts, repeated("I,J,I,J,K", "A lesion, by the ends of a diameter.")] = None,
    include: Annotated[Texts, repeated("[N:]I,J,K", "A point that belongs to lesion N.")] = None,
    exclude: Annotated[Texts, repeated("[N:]I,J,K", "A point that does not.")] = None,
    node: Annotated[list[int] | None, repeated("N", "Lesion N is a lymph node.")] = None,
    single_slice: Annotated[
        bool, typer.Option("--single-slice", help="Outline the clicked slice only.")
    ] = False,
    table: Annotated[Path | None, typer.Option(help="A lesion table, in place of IMAGE.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the table, masks and pictures.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a summary.")] = False,
    dicom: Annotated[bool, typer.Option("--dicom", help="Also write a SEG and an SR.")] = False,
    series: Annotated[str | None, typer.Option(metavar="UID", help="Among several.")] = None,
    model: ModelOption = None,
    device: DeviceOption = None,
) -> None:
    """Outline and measure lesions. They count from 1: clicks, then boxes, then lines."""
    from meaformer.lib.io.files import draft_folder
    from meaformer.lib.measuring.measurer import Measurer
    from meaformer.lib.report.measurements import TABLE, write_rows

    if table and (image or click or box or line or include or exclude or node or dicom or series):
        raise InputError("--table names each image and click itself. Give it with --out alone.")
    if not table and not (image and (click or box or line)):
        raise InputError("Give an IMAGE with --click I,J,K, or --table LESIONS.csv.")
    if (table or dicom) and not out:
        raise InputError("Name a folder for the results with --out DIR.")
    if table and out and table.resolve() == (out / TABLE).resolve():
        raise InputError(f"The results would replace {table}. Name another folder.")
    prompts = _prompts(click or [], box or [], line or [])
    _add_details(prompts, {"include": include or [], "exclude": exclude or []}, node or [])

    measurer = Measurer(model, device)
    with draft_folder(out, TABLE) if out else nullcontext() as folder:
        if table:
            rows = _measure_table(measurer, table, single_slice, folder)
        else:
            assert image is not None
            rows = _measure_image(measurer, image, series, prompts, single_slice, folder, dicom)
        if folder:
            write_rows(folder, rows)

    failed = sum(row["status"] != "ok" for row in rows)
    if as_json:
        print(json.dumps(rows, indent=1))
    else:
        measured = f"Measured {len(rows) - failed} of {len(rows)} lesions."
        print(measured if table else "\n".join(map(_summary, rows)))
        if out:
            print(f"Wrote {out / TABLE}, with each lesion's mask and picture beside it.")
    if failed:
        raise typer.Exit(SOME_ROWS_FAILED)


def _prompts(clicks: list[str], boxes: list[str], lines: list[str]) -> list[dict[str, Any]]:
    from meaformer.lib.core.prompt import parse_numbers

    prompts = [{"click": parse_numbers(text, 3, "click")} for text in clicks]
    for name, texts in (("box", boxes), ("line", lines)):
        for text in texts:
            # A file that is not stored axially needs a K for each end.
            ends = [[0, 1, 2], [3, 4, 5]] if text.count(",") == 5 else [[0, 1, 4], [2, 3, 4]]
            prompts.append({name: parse_numbers(text, ends[1][2] + 1, name)[ends]})
    if len(prompts) > MOST_LESIONS:
        raise InputError(f"The limit is {MOST_LESIONS} lesions. Put more in a --table.")
    return prompts


def _add_details(
    prompts: list[dict[str, Any]], corrections: dict[str, list[str]], nodes: list[int]
) -> None:
    from meaformer.lib.core.prompt import parse_numbers

    def lesion(number: int) -> dict[str, Any]:
        if not 1 <= number <= len(prompts):
            raise InputError(f"There is no lesion {number}. They count 1 to {len(prompts)}.")
        return prompts[number - 1]

    for name, texts in corrections.items():
        for text in texts:
            numbered = re.fullmatch(r"(\d{1,9}):(.*)", text)
            if not numbered and len(prompts) > 1:
                raise InputError(f"Say which lesion --{name} is for, as in --{name} 1:{text}.")
            number, point = numbered.groups() if numbered else ("1", text)
            lesion(int(number)).setdefault(name, []).append(parse_numbers(point, 3, name))
    for index in nodes:
        lesion(index)["node"] = True


def _measure_image(
    measurer: "Measurer",
    image: Path,
    series: str | None,
    prompts: list[dict[str, Any]],
    single_slice: bool,
    folder: Path | None,
    dicom: bool,
) -> list["Row"]:
    from meaformer.lib.io.images import read_image
    from meaformer.lib.report.measurements import measured_row

    volume, lesions = read_image(image, series), {}
    for number, prompt in enumerate(prompts, 1):
        try:
            lesions[f"lesion-{number}"] = measurer.measure(
                volume, single_slice=single_slice, **prompt
            )
        except InputError as error:
            raise InputError(f"Lesion {number}: {error}") from error
    if dicom and folder:
        from meaformer.lib.io.dicom_results import write_dicom_results
        from meaformer.lib.io.labels import LabelledLesion

        labelled = [LabelledLesion(lesions[name], name, n) for n, name in enumerate(lesions, 1)]
        write_dicom_results(folder, volume, labelled)
    return [measured_row(name, volume, lesion, folder) for name, lesion in lesions.items()]


def _measure_table(
    measurer: "Measurer", table: Path, single_slice: bool, folder: Path | None
) -> list["Row"]:
    from meaformer.lib.io.lesion_table import BadCase, Case, LesionTable
    from meaformer.lib.report.measurements import failed_row, measured_row

    def measure(case: Case) -> tuple[int, "Row"]:
        lesion = measurer.measure(
            case.volume, case.click_ijk, node=case.node, single_slice=single_slice
        )
        return case.line, measured_row(case.name, case.volume, lesion, folder)

    cases = with_progress(LesionTable(table, with_truth=False), "Measuring")
    rows = dict(
        (done.line, failed_row(done.name, done.reason)) if isinstance(done, BadCase) else done
        for done in each_of(cases, table, measure)
    )
    return [rows[line] for line in sorted(rows)]


def _summary(row: "Row") -> str:
    from meaformer.lib.core.lesion import Flag

    headline = (
        "{case}: {long_axis_mm:.1f} × {short_axis_mm:.1f} mm on slice {slice}, "
        "{volume_mm3:,.0f} mm³, confidence {confidence:.2f}\n"
        "  90% intervals: long axis {long_axis_low_mm}–{long_axis_high_mm} mm, "
        "short axis {short_axis_low_mm}–{short_axis_high_mm} mm"
    ).format(**row)
    return "\n  ! ".join(
        [headline, *(Flag(name).words for name in row["flags"].split(";") if name)]
    )
