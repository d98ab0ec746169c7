"""`meaformer response`: RECIST 1.1 or iRECIST responses from a table of measurements."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from meaformer.cli._protocol import ConfirmOption, CriteriaName, CriteriaOption, StableDaysOption
from meaformer.lib.core.errors import InputError

CHECKS_SHOWN = 10


def command(
    reads: Annotated[Path, typer.Argument(help="A READS table or, with --tu, an SDTM TR table.")],
    out: Annotated[Path, typer.Option(help="The table of responses to write.")],
    criteria: CriteriaOption = CriteriaName.RECIST,
    tu: Annotated[Path | None, typer.Option(help="The SDTM TU table that goes with TR.")] = None,
    sdtm: Annotated[
        Path | None, typer.Option(help="A folder to write tu.csv, tr.csv and rs.csv in.")
    ] = None,
    confirm: ConfirmOption = False,
    stable_days: StableDaysOption = 42,
) -> None:
    """Work out each visit's response from a table of measurements."""
    from meaformer.lib.io.files import check_file_target
    from meaformer.lib.response import Criteria, Protocol
    from meaformer.lib.response.reads_table import read_histories
    from meaformer.lib.response.results_table import Assessed, assess_histories, write_responses
    from meaformer.lib.response.sdtm_reader import read_sdtm
    from meaformer.lib.response.sdtm_writer import write_sdtm

    outputs = [out, *(sdtm / f"{domain}.csv" for domain in ("tu", "tr", "rs") if sdtm)]
    if out.resolve() in map(Path.resolve, outputs[1:]):
        raise InputError(f"--sdtm writes {out} too. Give --out another name.")
    for output in outputs:
        check_file_target(output)
        if output.resolve() in (reads.resolve(), tu and tu.resolve()):
            raise InputError(f"{output} is an input, and would be overwritten. Write elsewhere.")
    tell = partial(print, file=sys.stderr)
    histories = read_sdtm(tu, reads, tell) if tu else read_histories(reads)
    protocol, checks = Protocol(stable_days, confirm), list[str]()

    def assessed() -> Iterator[Assessed]:
        """One patient at a time, since holding every response doubles a large trial's cost."""
        for patient in assess_histories(histories, reads, Criteria(criteria), protocol):
            found = (check.words for response in patient.responses for check in response.checks)
            checks.extend(f"{patient.history.patient}: {words}" for words in found)
            yield patient

    if sdtm:
        patients = list(assessed())
        write_sdtm(sdtm, patients, study=reads.stem)
    write_responses(out, patients if sdtm else assessed())
    if checks:
        heading = f"Departures from the protocol: {len(checks)}. The column `checks` has them all."
        tell(heading, *checks[:CHECKS_SHOWN], sep="\n  ")
    print(f"Patients assessed: {len({history.patient for history in histories})}. See {out}")
